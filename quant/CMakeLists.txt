kerf_library(json SOURCES json.cpp LINK kerf_base)
