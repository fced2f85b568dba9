kerf_test(cli SOURCES *_test.cpp LINK kerf_test_chat_model kerf_test_hub)
target_compile_definitions(cli_test PRIVATE KERF_PROGRAM="$<TARGET_FILE:kerf>" KERF_SANITIZED=${sanitized})
add_dependencies(cli_test kerf)

add_subdirectory(server)
