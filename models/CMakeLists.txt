kerf_library(models SOURCES *.cpp adapters/*.cpp blocks/*.cpp dialects/*.cpp plan/*.cpp split/*.cpp vision/*.cpp
             LINK kerf_quant kerf_ggml)
