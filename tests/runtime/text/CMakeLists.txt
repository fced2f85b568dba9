kerf_test(text SOURCES *.cpp LINK kerf_text)
