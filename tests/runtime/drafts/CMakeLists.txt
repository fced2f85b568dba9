kerf_test(drafts SOURCES *_test.cpp LINK kerf_test_chat_model)
set_source_files_properties(head_test.cpp PROPERTIES COMPILE_DEFINITIONS KERF_HAS_CUDA=$<BOOL:${KERF_HAS_CUDA}>)
