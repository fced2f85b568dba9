#include "models/vision/mmproj.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "base/os/files.h"
#include "base/setting.h"
#include "quant/containers/gguf_name.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// The rank of a name's precision, and the name without it.
std::pair<int, std::string> without_precision(std::string_view name) {
    constexpr std::pair<std::string_view, int> kRanks[] = {{"bf16", 1}, {"f16", 0}, {"f32", 2}, {"q8_0", 3}};
    std::string rest = ascii::lower(name);
    for (const auto& [precision, rank] : kRanks)
        if (const size_t at = rest.rfind(precision); at != rest.npos) return {rank, rest.erase(at, precision.size())};
    return {std::size(kRanks), rest};
}

std::unique_ptr<Checkpoint> open_checked(const fs::path& path, int text_width) {
    std::unique_ptr<Checkpoint> file = Checkpoint::open(path);
    const Json& metadata = file->config();
    if (metadata["clip.projector_type"] != "qwen3vl_merger")
        throw Error(Status::unsupported, "{} is not the mmproj file of a Qwen3.5 or 3.6", path.string());
    if (const Json& width = metadata["clip.vision.projection_dim"]; width != Json(text_width))
        throw Error(Status::bad_file, "{} belongs to a model of width {}, and this one's is {}", path.string(),
                    width.dump(), text_width);
    return file;
}

// The words of a name, in lower case and each between spaces, less those that tell no model from another.
std::string telling_words(std::string_view name) {
    constexpr std::string_view kGeneric[] = {"",    "mmproj", "model", "gguf", "ggml", "vision",
                                             "f16", "fp16",   "bf16",  "f32",  "fp32"};
    std::string spaced = without_precision(name).second, words;
    std::ranges::replace_if(
        spaced, [](char c) { return std::string_view("-_.,()[]").find(c) != std::string_view::npos; }, ' ');
    for (const std::string& word : split(spaced, ' '))
        if (std::ranges::count(kGeneric, word) == 0) words += ' ' + word;
    return words.empty() ? "" : words + ' ';
}

std::string stated_name(const Checkpoint& file) {
    const Json& name = file.config()["general.name"];
    return name.is_string() ? telling_words(name.string("")) : "";
}

// Any tower of the right width loads, and then misleads the model in silence. A tower names its model in its file's
// name, or else in its metadata.
void check_belongs(const Checkpoint& tower, const Checkpoint& model) {
    const std::string model_file = telling_words(model.path().filename().string()), model_name = stated_name(model);
    std::string owner = telling_words(tower.path().filename().string());
    if (owner.empty() && !model_name.empty()) owner = stated_name(tower);
    if (model_file.find(owner) == std::string::npos && model_name.find(owner) == std::string::npos)
        throw Error(Status::not_found, "{} names another model ({})", tower.path().string(), ascii::trim(owner));
}

std::vector<std::string> mmproj_names_in(const fs::path& folder) {
    std::error_code ignored;
    std::vector<std::string> names = names_in(folder, ignored);
    std::erase_if(names, std::not_fn(is_mmproj_name));
    return names;
}

}  // namespace

bool is_mmproj_name(std::string_view file_name) {
    return file_name.ends_with(".gguf") && ascii::lower(file_name).find("mmproj") != std::string::npos;
}

std::string preferred_mmproj(const std::vector<std::string>& names) {
    std::set<std::string> stems;
    for (const std::string& name : names) stems.insert(without_precision(name).second);
    return stems.size() == 1 ? *std::ranges::min_element(names, {}, without_precision) : "";
}

std::unique_ptr<Checkpoint> open_mmproj(const Checkpoint& checkpoint, const fs::path& named, int text_width) {
    if (!named.empty()) return open_checked(named, text_width);

    const fs::path& model = checkpoint.path();
    // Publishers put the parts of a split model in a folder of their own, below the mmproj.
    fs::path folder = fs::absolute(model).parent_path();
    std::vector<std::string> names = mmproj_names_in(folder), fitting, complaints;
    if (names.empty() && GgufName(model).is_split()) names = mmproj_names_in(folder = folder.parent_path());
    // In the Hugging Face cache, it was the publisher who put them together. A fine-tune often ships its base's tower.
    const bool one_release = folder.parent_path().filename() == "snapshots";
    for (const std::string& name : names) {
        try {
            const std::unique_ptr<Checkpoint> tower = open_checked(folder / name, text_width);
            if (!one_release) check_belongs(*tower, checkpoint);
            fitting.push_back(name);
        } catch (const Error& error) {
            complaints.emplace_back(error.what());
        }
    }
    if (const std::string name = preferred_mmproj(fitting); !name.empty())
        return open_checked(folder / name, text_width);
    if (!fitting.empty())
        throw Error(Status::invalid_argument, "any of {} might belong to {}; name one with {}", join(fitting, ", "),
                    model.filename().string(), setting(Setting::mmproj));
    throw Error(Status::not_found, "{}; put the model's own beside it, or name it with {}",
                names.empty() ? text("there is no mmproj file beside {}", model.string()) : join(complaints, "; "),
                setting(Setting::mmproj));
}

}  // namespace kerf
