kerf_test(drafts SOURCES *_test.cpp LINK kerf_test_chat_model)
