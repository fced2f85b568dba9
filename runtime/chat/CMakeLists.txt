kerf_library(chat SOURCES *.cpp formats/*.cpp LINK kerf_images kerf_jinja kerf_text)
