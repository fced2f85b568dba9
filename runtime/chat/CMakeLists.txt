kerf_library(chat SOURCES *.cpp LINK kerf_jinja kerf_text)
