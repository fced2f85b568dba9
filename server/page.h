// The chat page, whose files are built into the program.
#pragma once

#include <span>
#include <string_view>

namespace kerf::server {

class Exchange;

struct PageFile {
    std::string_view name, content;
};

// Those of server/page/, and the libraries. Its CMakeLists.txt writes the definition.
std::span<const PageFile> page_files();

// Null if the page has no file at that path.
const PageFile* page_file_at(std::string_view path);

void send_page_file(const PageFile& file, Exchange& exchange);

}  // namespace kerf::server
