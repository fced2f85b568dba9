#include "models/sidecars.h"

#include "base/os/files.h"
#include "quant/containers/gguf_name.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> files_in(const fs::path& folder, bool (*is_wanted)(const std::string& name)) {
    std::set<fs::path> found;
    std::error_code unreadable;
    for (const std::string& name : names_in(folder, unreadable))
        if (is_wanted(name)) found.insert(folder / name);
    return found;
}

}  // namespace

bool is_gguf_draft_head_name(const std::string& name) { return name.starts_with("mtp-") && name.ends_with(".gguf"); }

bool is_safetensors_draft_head_name(const std::string& name) { return name.ends_with("mtp.safetensors"); }

std::set<fs::path> sidecars_beside(const Checkpoint& checkpoint) {
    const fs::path path = fs::absolute(checkpoint.path());
    if (checkpoint.container() != Checkpoint::Container::gguf) return files_in(path, is_safetensors_draft_head_name);
    std::set<fs::path> found = files_in(path.parent_path(), is_gguf_draft_head_name);
    // Publishers put the parts of a split model in a folder of their own.
    if (found.empty() && GgufName(path).is_split())
        found = files_in(path.parent_path().parent_path(), is_gguf_draft_head_name);
    return found;
}

}  // namespace kerf
