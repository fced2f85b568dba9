# The linker sends kerf's allocations through the test, which counts them and makes them fail.
kerf_test(card_memory SOURCES *_test.cpp LINK kerf_test_models)
target_include_directories(card_memory_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_options(card_memory_test PRIVATE
                    LINKER:--wrap=cudaMalloc,--wrap=cudaFree,--wrap=cudaHostAlloc,--wrap=cudaFreeHost)
