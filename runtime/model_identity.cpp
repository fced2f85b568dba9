#include "runtime/model_identity.h"

#include "quant/model_files.h"
#include "runtime/hub/checksum.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kSamples = 256, kSampleBytes = 4096;

void add_samples(Checksum& checksum, const fs::path& path) {
    const MappedFile file(path);
    const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
    checksum.update(text("{}\n", bytes.size()));
    for (uint64_t i = 0; i < kSamples; ++i) checksum.update(bytes.substr(i * bytes.size() / kSamples, kSampleBytes));
}

// The first part of a split GGUF, "name-00001-of-00003.gguf", may hold no weights at all.
std::vector<fs::path> gguf_parts(const fs::path& first) {
    std::vector<fs::path> parts = {first};
    std::string name = first.filename().string();
    const size_t at = name.rfind("-00001-of-");
    while (at != name.npos) {
        const fs::path next = first.parent_path() / name.replace(at + 1, 5, text("{:05}", parts.size() + 1));
        if (!is_file(next)) break;
        parts.push_back(next);
    }
    return parts;
}

// In the hub's cache a model's folder is "models--org--name/snapshots/REVISION".
std::string folder_name(const fs::path& path) {
    const fs::path named = fs::weakly_canonical(path);
    const std::string cached = named.parent_path().parent_path().filename().string();
    constexpr std::string_view kPrefix = "models--";
    return cached.starts_with(kPrefix) ? cached.substr(kPrefix.size()) : named.filename().string();
}

}  // namespace

ModelIdentity ModelIdentity::of(const Checkpoint& checkpoint, const ModelOptions& options, const fs::path& mmproj) {
    const fs::path& path = checkpoint.path();
    const bool gguf = checkpoint.container() == Checkpoint::Container::gguf;
    Checksum weights = Checksum::sha256(), settings = Checksum::sha256();
    if (gguf) {
        for (const fs::path& part : gguf_parts(path)) add_samples(weights, part);
    } else {
        for (const std::string& shard : find_shards(path)) add_samples(weights, path / shard);
    }
    settings.update(checkpoint.config().dump());
    settings.update(text("{} {}", static_cast<int>(options.quantize), static_cast<int>(options.expert_rows)));
    if (!mmproj.empty()) add_samples(settings, mmproj);
    return {gguf ? path.filename().string() : folder_name(path), weights.digest(), settings.digest().substr(0, 16)};
}

}  // namespace kerf
