find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the library, so their own code is compiled for a quick build.
set(CMAKE_CXX_FLAGS_RELEASE "-O0")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
string(COMPARE NOTEQUAL "${KERF_SANITIZE}" "" sanitized)

kerf_library(test_support SOURCES support/*.cpp ../cli/wording.cpp LINK kerf_base GTest::gtest GTest::gtest_main)
add_custom_target(tests)

# kerf_test(NAME SOURCES globs... LINK libraries...) makes the program NAME_test, which runs in the repository's root.
function(kerf_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARG_LINK} kerf_test_support)
  gtest_discover_tests(${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  add_dependencies(tests ${name}_test)
endfunction()

add_subdirectory(base)
add_subdirectory(ggml)
add_subdirectory(quant)
add_subdirectory(models)
add_subdirectory(runtime/text)
add_subdirectory(runtime/jinja)
add_subdirectory(runtime/hub)
add_subdirectory(runtime/chat)
add_subdirectory(runtime/constraints)
add_subdirectory(runtime)
add_subdirectory(server)
add_subdirectory(cli)
add_subdirectory(project)
add_subdirectory(bench)
add_subdirectory(fuzz)
