#include "runtime/hub/model_name.h"

#include <filesystem>
#include <optional>

#include "base/ascii.h"
#include "base/error.h"
#include "quant/containers/gguf_name.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

// The hub's own rule. The cache joins the parts of a name with "--", so no part may hold that.
bool is_name_part(const std::string& part) {
    return !part.empty() && part.size() <= 96 && std::all_of(part.begin(), part.end(), ascii::is_unreserved) &&
           part[0] != '.' && part[0] != '-' && part.find("--") == std::string::npos &&
           part.find("..") == std::string::npos;
}

bool is_repository_name(const std::string& name) {
    const size_t slash = name.find('/');
    return slash != std::string::npos && is_name_part(name.substr(0, slash)) && is_name_part(name.substr(slash + 1)) &&
           !name.ends_with(".gguf") && !name.ends_with(".safetensors") && !name.ends_with(".json");
}

// It becomes a path in the cache, and may have several parts, as refs/pr/7 does.
bool is_revision_name(const std::string& revision) {
    const std::string enclosed = '/' + revision + '/';
    return !ascii::has_control(revision) && enclosed.find("//") == std::string::npos &&
           enclosed.find("/.") == std::string::npos;
}

std::string unescaped(std::string address) {
    for (size_t at = address.find('%'); at != std::string::npos; at = address.find('%', at + 1)) {
        const std::string digits = ascii::lower(address.substr(at + 1, 2));
        if (ascii::is_hex(digits, 2)) address.replace(at, 3, 1, static_cast<char>(std::stoi(digits, nullptr, 16)));
    }
    return address;
}

// What follows the hub's host in an address, less its query and fragment.
std::optional<std::string> path_on_hub(std::string_view address) {
    const auto skip = [&](std::string_view start) {
        const bool there = ascii::lower(address.substr(0, start.size())) == start;
        if (there) address.remove_prefix(start.size());
        return there;
    };
    if (!skip("hf://")) {
        for (const char* optional : {"https://", "http://", "www."}) skip(optional);
        if (!skip("huggingface.co/") && !skip("hf.co/")) return std::nullopt;
    }
    address = address.substr(0, address.find_first_of("?#"));
    return std::string(address.substr(0, address.find_last_not_of('/') + 1));
}

// Turns org/name/tree/REVISION[/FOLDER] and org/name/blob/REVISION/FILE into a name's usual spelling.
std::string name_of_page(const std::string& path, const std::string& address) {
    const std::vector<std::string> parts = split(path, '/');
    if (parts.size() <= 2 || path.find_first_of("@:") <= parts[0].size() + 1 + parts[1].size()) return unescaped(path);
    const std::string repository = parts[0] + '/' + parts[1];
    if (parts.size() >= 4) {
        const std::string name = repository + '@' + unescaped(parts[3]);
        const std::string rest = unescaped(join({parts.begin() + 4, parts.end()}, "/"));
        if (parts[2] == "tree") return rest.empty() ? name : name + ':' + rest;
        if ((parts[2] == "blob" || parts[2] == "resolve") && rest.ends_with(".gguf"))
            return name + ':' + GgufName(rest).all_parts()[0];
    }
    throw Error(Status::invalid_argument,
                "{} is the address neither of a model nor of a GGUF file; give the model's name alone, such as {}",
                excerpt(address), excerpt(repository));
}

}  // namespace

ModelName ModelName::parse(const std::string& model) {
    const std::optional<std::string> page = path_on_hub(model);
    const std::string spelled = page ? name_of_page(*page, model) : model;
    const size_t colon = spelled.find(':');
    const std::string place = spelled.substr(0, colon);
    const size_t at = place.find('@');

    ModelName name{.repository = place.substr(0, at)};
    if (at != std::string::npos) name.revision = place.substr(at + 1);
    if (colon != std::string::npos) name.quant = spelled.substr(colon + 1);
    if (!is_repository_name(name.repository))
        throw Error(Status::not_found,
                    "there is no file or folder {}; a model is a checkpoint folder, a .gguf file, org/name[:QUANT] "
                    "on Hugging Face, or ollama:NAME",
                    excerpt(model));
    if (!is_revision_name(name.revision))
        throw Error(Status::invalid_argument, "{} needs a branch, a tag or a commit after its @", excerpt(model));
    if (colon != std::string::npos && name.quant.empty())
        throw Error(Status::invalid_argument, "{} lacks a quantization after its colon, such as Q4_K_M",
                    excerpt(model));
    if (name.quant == "latest") name.quant.clear();  // Ollama's word for the default
    return name;
}

std::string ModelName::spelling() const {
    return repository + (revision == kMainBranch ? "" : '@' + revision) + (quant.empty() ? "" : ':' + quant);
}

bool is_local_path(const std::string& model) {
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::symlink_status(model, error);
    if (error == std::errc::permission_denied && (model.starts_with('/') || model.starts_with('.')))
        throw Error(Status::io, "cannot read {}: {}", model, error.message());
    return std::filesystem::exists(status);
}

}  // namespace kerf
