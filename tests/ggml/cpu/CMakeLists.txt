kerf_test(cpu SOURCES *_test.cpp LINK kerf_test_backends)

get_target_property(objects kerf_ggml KERF_KERNEL_OBJECTS)
add_test(NAME CpuKernels.ShareNoCodeWithOtherFiles
         COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh ${CMAKE_NM} ${objects})
