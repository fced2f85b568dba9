kerf_test(chat SOURCES *.cpp LINK kerf_chat)
