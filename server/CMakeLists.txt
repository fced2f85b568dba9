# Of Boost, the server needs only headers.
find_path(KERF_BOOST_INCLUDE_DIR boost/beast/http/parser.hpp REQUIRED)

add_subdirectory(page)
kerf_library(server SOURCES *.cpp http/*.cpp protocols/*.cpp registry/*.cpp LINK kerf_runtime kerf_page)
target_include_directories(kerf_server SYSTEM PRIVATE ${KERF_BOOST_INCLUDE_DIR})
