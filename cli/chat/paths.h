// Files as a user names them in a chat, where no shell reads the line.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kerf::cli {

// Takes ~/ for the home folder, and the quotes or backslashes with which a terminal gives a file that is dropped on it.
std::filesystem::path typed_path(const std::string& typed);

// The paths that begin so, each folder with a slash after it. Hidden ones only after their dot.
std::vector<std::string> paths_beginning(const std::string& typed);

}  // namespace kerf::cli
