kerf_library(constraints SOURCES *.cpp LINK kerf_chat)
target_link_libraries(kerf_constraints PRIVATE xgrammar)
