# The test program holds a second copy of kerf's C++ code, as a host with libraries of its own would.
kerf_test(api SOURCES api_test.cpp install_test.cpp LINK kerf_shared kerf_test_chat_model)
target_compile_definitions(api_test PRIVATE KERF_BUILD="${PROJECT_BINARY_DIR}" KERF_CMAKE="${CMAKE_COMMAND}"
                           KERF_LIBDIR="${CMAKE_INSTALL_LIBDIR}" KERF_SANITIZED=$<BOOL:${KERF_SANITIZE}>)
add_dependencies(api_test kerf examples)
