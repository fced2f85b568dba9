#include "cli/chat/paths.h"

#include "base/ascii.h"
#include "base/os/files.h"
#include "base/os/machine.h"
#include "base/utf8.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

fs::path from_home(const std::string& path) {
    const std::optional<std::string> home = environment("HOME");
    return home && path.starts_with("~/") ? *home + path.substr(1) : path;
}

std::string without_backslashes(std::string path) {
    for (size_t at = 0; (at = path.find('\\', at)) != path.npos; ++at) path.erase(at, 1);
    return path;
}

}  // namespace

fs::path typed_path(const std::string& typed) {
    if (typed.size() > 2 && typed.front() == typed.back() && (typed.front() == '\'' || typed.front() == '"'))
        return from_home(typed.substr(1, typed.size() - 2));
    std::error_code ignored;
    const fs::path literal = from_home(typed), unescaped = from_home(without_backslashes(typed));
    return !fs::exists(literal, ignored) && fs::exists(unescaped, ignored) ? unescaped : literal;
}

std::vector<std::string> paths_beginning(const std::string& typed) {
    const std::string typed_folder = typed.substr(0, typed.rfind('/') + 1), start = typed.substr(typed_folder.size());
    const fs::path folder = typed_folder.empty() ? "." : from_home(typed_folder);
    std::error_code ignored;
    std::vector<std::string> paths;
    for (const std::string& name : names_in(folder, ignored)) {
        if (!name.starts_with(start) || (start.empty() && name.starts_with('.'))) continue;
        if (ascii::has_control(name) || find_invalid_utf8(name) != name.npos) continue;  // it could not be typed
        paths.push_back(typed_folder + name + (fs::is_directory(folder / name, ignored) ? "/" : ""));
    }
    return paths;
}

}  // namespace kerf::cli
