file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzzer.cpp)
kerf_library(fuzzer SOURCES fuzzer.cpp json_mutator.cpp LINK kerf_server kerf_test_chat_model kerf_test_files
             kerf_test_hub kerf_test_grammars)

if(KERF_FUZZ)
  # Only the parsers report their coverage, which would slow the kernels for nothing.
  foreach(library base quant models text jinja chat constraints images hub runtime server)
    target_compile_options(kerf_${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()

foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  if(KERF_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_test(NAME ${name}.TakesItsSeeds COMMAND ${name} -runs=0 ${PROJECT_BINARY_DIR}/seeds/${name}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  else()
    add_library(${name} OBJECT ${source})  # so that any compiler, and the lint, sees it
  endif()
  target_link_libraries(${name} PRIVATE kerf_fuzzer)
  add_dependencies(tests ${name})
endforeach()
