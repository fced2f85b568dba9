kerf_test(server SOURCES *.cpp LINK kerf_server kerf_test_chat_model)
target_compile_definitions(server_test PRIVATE KERF_PROGRAM="$<TARGET_FILE:kerf>" KERF_SANITIZED=${sanitized})
add_dependencies(server_test kerf)
