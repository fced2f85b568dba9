kerf_library(ggml SOURCES *.cpp graph/*.cpp weights/*.cpp exec/*.cpp multi/*.cpp scalar/*.cpp check/*.cpp LINK kerf_base)
# Loops over whole rows of weights decide the loading time, and GCC vectorizes them only at -O3.
target_compile_options(kerf_ggml PRIVATE $<$<CONFIG:Release>:-O3>)

add_subdirectory(cpu)
add_subdirectory(cuda)
