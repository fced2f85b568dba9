kerf_test(cli SOURCES *_test.cpp LINK kerf_cli kerf_test_chat_model kerf_test_hub kerf_test_files)
target_compile_definitions(cli_test PRIVATE KERF_PROGRAM="$<TARGET_FILE:kerf>" KERF_SANITIZED=${sanitized})
set_source_files_properties(plan_test.cpp PROPERTIES COMPILE_DEFINITIONS KERF_HAS_CUDA=$<BOOL:${KERF_HAS_CUDA}>)
add_dependencies(cli_test kerf)

kerf_test(markdown SOURCES markdown/*.cpp LINK kerf_markdown)
