find_library(UTF8PROC_LIBRARY libutf8proc.a REQUIRED)
kerf_library(text SOURCES *.cpp LINK kerf_quant ${UTF8PROC_LIBRARY})

if(KERF_SANITIZE)
  # RapidJSON 1.1 adds to a null pointer to see whether its stack must grow.
  set_source_files_properties(tokenizer_file.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
