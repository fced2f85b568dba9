kerf_test(base SOURCES *_test.cpp)
