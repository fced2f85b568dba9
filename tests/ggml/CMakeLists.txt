kerf_library(test_backends SOURCES backends.cpp random_weights.cpp LINK kerf_ggml kerf_test_support)
target_compile_options(kerf_test_backends PRIVATE -O2)  # it makes and compares millions of numbers
set_source_files_properties(backends.cpp PROPERTIES COMPILE_DEFINITIONS KERF_CUDA=$<BOOL:${KERF_CUDA}>)

kerf_test(ggml SOURCES *_test.cpp cuda/*_test.cpp LINK kerf_test_backends)

add_subdirectory(cpu)
