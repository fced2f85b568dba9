kerf_test(images SOURCES *_test.cpp LINK kerf_test_chat_model)
