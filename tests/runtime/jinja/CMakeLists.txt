kerf_test(jinja SOURCES *.cpp LINK kerf_jinja)
