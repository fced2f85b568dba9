kerf_library(constraints SOURCES *.cpp LINK kerf_chat)
target_link_libraries(kerf_constraints PRIVATE xgrammar)
# It includes XGrammar's private headers, which Clang rejects as C++20.
set_source_files_properties(xgrammar_hooks.cpp PROPERTIES COMPILE_OPTIONS -std=c++17)
