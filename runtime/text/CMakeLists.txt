find_library(PCRE2_LIBRARY libpcre2-8.a REQUIRED)
find_library(UTF8PROC_LIBRARY libutf8proc.a REQUIRED)
kerf_library(text SOURCES *.cpp LINK kerf_json ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
