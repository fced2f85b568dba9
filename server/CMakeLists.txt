# Of Boost, the server needs only headers.
find_path(KERF_BOOST_INCLUDE_DIR boost/beast/http/parser.hpp REQUIRED)

kerf_library(server SOURCES *.cpp http/*.cpp protocols/*.cpp LINK kerf_runtime)
target_include_directories(kerf_server SYSTEM PRIVATE ${KERF_BOOST_INCLUDE_DIR})
