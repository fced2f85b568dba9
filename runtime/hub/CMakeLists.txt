# libcurl is opened at run time, so only its header is needed here.
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
kerf_library(hub SOURCES *.cpp LINK kerf_models kerf_text)
target_include_directories(kerf_hub SYSTEM PRIVATE ${CURL_INCLUDE_DIR})
