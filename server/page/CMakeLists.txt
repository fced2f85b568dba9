# Makes the definition of page_files(), which has the assembler copy in each file as it is.
file(GLOB files CONFIGURE_DEPENDS *.html *.css *.js *.svg)
find_file(KERF_MARKED marked.min.js PATHS /usr/share/javascript/marked NO_DEFAULT_PATH REQUIRED)
find_file(KERF_DOMPURIFY purify.min.js PATHS /usr/share/nodejs/dompurify/dist NO_DEFAULT_PATH REQUIRED)
find_file(KERF_HIGHLIGHT highlight.min.js PATHS /usr/share/javascript/highlight.js NO_DEFAULT_PATH REQUIRED)
find_file(KERF_KATEX katex.min.js PATHS /usr/share/javascript/katex NO_DEFAULT_PATH REQUIRED)
list(APPEND files ${KERF_MARKED} ${KERF_DOMPURIFY} ${KERF_HIGHLIGHT} ${KERF_KATEX})

set(contents "")
set(entries "")
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  string(MAKE_C_IDENTIFIER kerf_page_${name} id)
  string(APPEND contents "asm(R\"(.pushsection .rodata\n${id}: .incbin \"${file}\"\n${id}_end: .popsection)\");\n"
                         "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${id}[], ${id}_end[];\n")
  string(APPEND entries "        {\"${name}\", {${id}, ${id}_end}},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.cpp @ONLY CONTENT [[
#include "server/page.h"

@contents@
std::span<const kerf::server::PageFile> kerf::server::page_files() {
    static const PageFile files[] = {
@entries@    };
    return files;
}
]])

add_library(kerf_page STATIC ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp PROPERTIES OBJECT_DEPENDS "${files}")
# ccache does not see what the assembler reads, and the linters have nothing to find here.
set_target_properties(kerf_page PROPERTIES CXX_COMPILER_LAUNCHER "" EXPORT_COMPILE_COMMANDS OFF)
