#include "runtime/model_identity.h"

#include <cerrno>

#include "base/checksum.h"
#include "base/error.h"
#include "quant/containers/gguf_name.h"
#include "quant/containers/model_files.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kSamples = 256, kSampleBytes = 4096;

// In the hub's cache a model's folder is "models--org--name/snapshots/REVISION".
std::string folder_name(const fs::path& path) {
    const fs::path named = fs::weakly_canonical(path);
    const std::string cached = named.parent_path().parent_path().filename().string();
    constexpr std::string_view kPrefix = "models--";
    return cached.starts_with(kPrefix) ? cached.substr(kPrefix.size()) : named.filename().string();
}

}  // namespace

// The mode's "e" keeps the file from a host's child processes.
ModelIdentity::SampledFile::SampledFile(fs::path path)
    : path_(std::move(path)),
      file_(std::fopen(path_.c_str(), "rbe"), [](std::FILE* file) { return std::fclose(file); }) {
    if (!file_) throw Error(Status::io, "cannot read {}: {}", path_.string(), std::generic_category().message(errno));
    size_ = fs::file_size(path_);
}

std::string ModelIdentity::SampledFile::samples() const {
    std::string all = text("{}\n", size_);
    for (uint64_t i = 0; i < kSamples; ++i) {
        const uint64_t start = i * size_ / kSamples;
        std::string sample(std::min(kSampleBytes, size_ - start), '\0');
        if (std::fseek(file_.get(), static_cast<long>(start), SEEK_SET) != 0 ||
            std::fread(sample.data(), 1, sample.size(), file_.get()) != sample.size())
            throw Error(Status::io, "cannot read {} to tell which model this is; has it changed since it was loaded?",
                        path_.string());
        all += sample;
    }
    return all;
}

ModelIdentity ModelIdentity::of(const Checkpoint& checkpoint, const ModelOptions& options, const fs::path& mmproj) {
    const fs::path& path = checkpoint.path();
    ModelIdentity identity;
    if (checkpoint.container() == Checkpoint::Container::gguf) {
        identity.name_ = path.filename().string();
        // The first part may hold no weights at all, and a file that was merged may have kept a part's name.
        const GgufName name(path);
        for (const std::string& part : name.part() == 1 ? name.all_parts() : std::vector{path.string()})
            if (is_file(part)) identity.weights_.emplace_back(part);
    } else {
        identity.name_ = folder_name(path);
        for (const std::string& shard : find_shards(path)) identity.weights_.emplace_back(path / shard);
    }
    identity.config_ = &checkpoint.config();
    identity.options_ = options;
    if (!mmproj.empty()) identity.mmproj_.emplace(mmproj);
    return identity;
}

const std::string& ModelIdentity::fingerprint() const {
    if (!fingerprint_.empty()) return fingerprint_;
    Checksum checksum = Checksum::sha256();
    for (const SampledFile& file : weights_) checksum.update(file.samples());
    return fingerprint_ = checksum.digest();
}

const std::string& ModelIdentity::settings() const {
    if (!settings_.empty()) return settings_;
    Checksum checksum = Checksum::sha256();
    checksum.update(config_->dump());
    checksum.update(text("{} {}", static_cast<int>(options_.quantize), static_cast<int>(options_.expert_rows)));
    if (mmproj_) checksum.update(mmproj_->samples());
    return settings_ = checksum.digest().substr(0, 16);
}

}  // namespace kerf
