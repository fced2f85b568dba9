#include "runtime/hub/repository.h"

#include "base/ascii.h"
#include "base/error.h"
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

}  // namespace

ModelName ModelName::parse(const std::string& model) {
    const size_t colon = model.find(':');
    ModelName name{model.substr(0, colon), colon == std::string::npos ? "" : model.substr(colon + 1)};
    for (const std::string_view site : {"huggingface.co/", "hf.co/"}) {
        const size_t at = model.find(site);
        if (at == std::string::npos || !(at == 0 || model.starts_with("http"))) continue;
        const std::string path = model.substr(at + site.size());
        throw Error(Status::invalid_argument, "{} is a web address; give the model's name alone: {}", excerpt(model),
                    excerpt(path.substr(0, path.find('/', path.find('/') + 1))));
    }
    if (!is_repository_name(name.repository))
        throw Error(Status::not_found,
                    "there is no file or folder {}; a model is a checkpoint folder, a .gguf file, or org/name[:QUANT] "
                    "on Hugging Face",
                    excerpt(model));
    if (colon != std::string::npos && name.quant.empty())
        throw Error(Status::invalid_argument, "{} lacks a quantization after its colon, such as Q4_K_M",
                    excerpt(model));
    return name;
}

bool RepositoryFile::is_well_formed() const {
    constexpr uint64_t kMaxSize = uint64_t{1} << 46;  // so that the sizes of kMaxFiles add up without overflow
    return size <= kMaxSize && ascii::is_hex(git_sha1, 40) && (lfs_sha256.empty() || ascii::is_hex(lfs_sha256, 64));
}

bool is_commit_id(const std::string& string) { return ascii::is_hex(string, 40); }

}  // namespace kerf
