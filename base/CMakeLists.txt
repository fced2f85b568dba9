find_library(PCRE2_LIBRARY libpcre2-8.a REQUIRED)
find_library(CRYPTO_LIBRARY libcrypto.a REQUIRED)
kerf_library(base SOURCES *.cpp os/*.cpp LINK Threads::Threads ${CMAKE_DL_LIBS} ${PCRE2_LIBRARY} ${CRYPTO_LIBRARY})

if(KERF_SANITIZE)
  # RapidJSON 1.1 adds to a null pointer to see whether its stack must grow.
  set_source_files_properties(json.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
