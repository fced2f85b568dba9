# The test program holds a second copy of kerf's C++ code, as a host with libraries of its own would.
kerf_test(api SOURCES arguments_test.cpp chats_test.cpp hub_test.cpp install_test.cpp models_test.cpp replies_test.cpp
          threads_test.cpp LINK kerf_shared kerf_test_chat_model kerf_test_hub)
target_compile_definitions(api_test PRIVATE KERF_BUILD="${PROJECT_BINARY_DIR}" KERF_CMAKE="${CMAKE_COMMAND}"
                           KERF_LIBDIR="${CMAKE_INSTALL_LIBDIR}" KERF_SANITIZED=${sanitized}
                           KERF_HAS_CUDA=$<BOOL:${KERF_HAS_CUDA}>)
add_dependencies(api_test kerf examples)

# A program of its own, because it replaces the process's allocators. The sanitizers have replaced them already.
if(NOT KERF_SANITIZE)
  kerf_test(allocation SOURCES allocation_test.cpp LINK kerf_shared kerf_test_chat_model)
endif()
