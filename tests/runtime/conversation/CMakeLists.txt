kerf_library(test_chat_model SOURCES chat_model.cpp LINK kerf_test_runtime)

kerf_test(conversation SOURCES *_test.cpp LINK kerf_test_chat_model)
