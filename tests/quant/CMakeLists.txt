kerf_library(test_files SOURCES files.cpp LINK kerf_quant kerf_test_support)

kerf_test(quant SOURCES *_test.cpp LINK kerf_test_files kerf_test_backends)
