kerf_test(jinja SOURCES *.cpp LINK kerf_jinja)
set_source_files_properties(template_test.cpp PROPERTIES COMPILE_DEFINITIONS KERF_SANITIZED=${sanitized})
