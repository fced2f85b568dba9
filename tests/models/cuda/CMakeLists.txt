# The linker sends some of kerf's calls through the tests, which count them and make them fail.
kerf_test(card SOURCES *_test.cpp LINK kerf_test_models)
target_include_directories(card_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_options(card_test PRIVATE
                    LINKER:--wrap=cudaMalloc,--wrap=cudaFree,--wrap=cudaHostAlloc,--wrap=cudaFreeHost
                    LINKER:--wrap=cudaMemcpyAsync,--wrap=dlsym,--wrap=cudaGraphLaunch,--wrap=cudaLaunchKernelExC)
