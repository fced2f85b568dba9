kerf_library(test_grammars SOURCES grammars.cpp LINK kerf_constraints kerf_test_support)

kerf_test(constraints SOURCES *_test.cpp LINK kerf_test_grammars)
