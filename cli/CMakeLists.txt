# libedit and what it needs are linked statically, so that the program starts with libc and libstdc++ alone.
foreach(name edit tinfo bsd md)
  find_library(KERF_STATIC_${name} lib${name}.a REQUIRED)
  list(APPEND line_editing ${KERF_STATIC_${name}})
endforeach()

add_subdirectory(markdown)
kerf_library(cli SOURCES *.cpp chat/*.cpp LINK kerf_server kerf_markdown ${line_editing})
set_source_files_properties(check.cpp PROPERTIES COMPILE_DEFINITIONS KERF_VERSION="${PROJECT_VERSION}")

add_executable(kerf ${PROJECT_SOURCE_DIR}/main.cpp)
target_compile_definitions(kerf PRIVATE KERF_VERSION="${PROJECT_VERSION}")
target_link_libraries(kerf PRIVATE kerf_cli)
set_target_properties(kerf PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
