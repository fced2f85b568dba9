kerf_library(runtime SOURCES *.cpp LINK kerf_models kerf_text kerf_chat kerf_hub)
