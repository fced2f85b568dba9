find_library(UTF8PROC_LIBRARY libutf8proc.a REQUIRED)
kerf_library(jinja SOURCES *.cpp LINK kerf_base ${UTF8PROC_LIBRARY})
