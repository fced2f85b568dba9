kerf_library(models SOURCES *.cpp blocks/*.cpp dialects/*.cpp split/*.cpp LINK kerf_quant kerf_ggml)
