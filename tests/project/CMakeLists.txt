kerf_test(project SOURCES *_test.cpp)
