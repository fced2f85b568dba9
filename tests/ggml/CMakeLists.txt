kerf_library(test_backends SOURCES backends.cpp random_weights.cpp LINK kerf_ggml kerf_test_support)
target_compile_options(kerf_test_backends PRIVATE -O2)  # it makes and compares millions of numbers

kerf_test(ggml SOURCES *_test.cpp base/*_test.cpp cuda/*_test.cpp LINK kerf_test_backends)

add_executable(shapes_bench ../bench/shapes.cpp)
target_link_libraries(shapes_bench PRIVATE kerf_test_backends)
add_dependencies(tests shapes_bench)

add_subdirectory(cpu)
