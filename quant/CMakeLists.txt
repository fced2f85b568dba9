kerf_library(json SOURCES json.cpp LINK kerf_base)

file(GLOB quant_sources CONFIGURE_DEPENDS *.cpp formats/*.cpp)
list(FILTER quant_sources EXCLUDE REGEX "/json\\.cpp$")
add_library(kerf_quant STATIC ${quant_sources})
find_library(PCRE2_LIBRARY libpcre2-8.a REQUIRED)
target_link_libraries(kerf_quant PUBLIC kerf_json kerf_ggml PRIVATE ${PCRE2_LIBRARY})
# Decoding decides the loading time. GCC vectorizes only at -O3, and loops that compare floats only without traps.
target_compile_options(kerf_quant PRIVATE $<$<CONFIG:Release>:-O3> -fno-trapping-math)

if(KERF_SANITIZE)
  # RapidJSON 1.1 adds to a null pointer to see whether its stack must grow.
  set_source_files_properties(json.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
