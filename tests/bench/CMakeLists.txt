add_executable(all_reduce_bench all_reduce.cpp)
target_link_libraries(all_reduce_bench PRIVATE kerf_ggml)

add_executable(shapes_bench shapes.cpp)
target_link_libraries(shapes_bench PRIVATE kerf_test_backends)

add_executable(steps_bench steps.cpp)
target_link_libraries(steps_bench PRIVATE kerf_models)

add_executable(slow_link_bench slow_link.cpp)
target_link_libraries(slow_link_bench PRIVATE kerf_models)

add_executable(cancel_bench cancel.cpp)
target_link_libraries(cancel_bench PRIVATE kerf_static)

add_executable(masks_bench masks.cpp)
target_link_libraries(masks_bench PRIVATE kerf_runtime)

add_executable(bandwidth_bench bandwidth.cpp)
target_link_libraries(bandwidth_bench PRIVATE kerf_base)

add_dependencies(tests bandwidth_bench all_reduce_bench shapes_bench steps_bench slow_link_bench cancel_bench
                 masks_bench)
