kerf_library(quant SOURCES *.cpp containers/*.cpp formats/*.cpp LINK kerf_ggml)
# Decoding decides the loading time. GCC vectorizes only at -O3, and loops that compare floats only without traps.
target_compile_options(kerf_quant PRIVATE $<$<CONFIG:Release>:-O3> -fno-trapping-math)
