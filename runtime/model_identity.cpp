#include "runtime/model_identity.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/text.h"
#include "models/adapters/adapter.h"
#include "quant/tensor.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// In the hub's cache a model's folder is "models--org--name/snapshots/REVISION".
std::string folder_name(const fs::path& path) {
    const fs::path named = fs::weakly_canonical(path);
    const std::string cached = named.parent_path().parent_path().filename().string();
    constexpr std::string_view kPrefix = "models--";
    return cached.starts_with(kPrefix) ? cached.substr(kPrefix.size()) : named.filename().string();
}

// docs/conversations.md defines this.
std::string fingerprint_of(const TensorTable& tensors) {
    constexpr uint64_t kSamples = 256, kSampleBytes = 4096;
    Checksum checksum = Checksum::sha256();
    for (const auto& file : tensors.files()) {
        const uint64_t size = file->bytes().size();
        checksum.update(text("{}\n", size));
        for (uint64_t i = 0; i < kSamples; ++i) checksum.update(file->copy(i * size / kSamples, kSampleBytes));
    }
    return checksum.digest();
}

// Training changes nearly every weight of a tensor that it touches, so short samples do. A large tensor gets several,
// since it may be a stack of experts, of which only some were trained.
void sample_every_tensor(const TensorTable& tensors, Checksum& checksum) {
    constexpr uint64_t kSampleBytes = 1024, kBytesPerSample = 4 << 20;
    for (const StoredTensor* tensor : tensors.by_name()) {
        checksum.update(text("{} {} {}\n", tensor->name, tensor->dtype, tensor->size));
        const uint64_t samples = 1 + tensor->size / kBytesPerSample, stretch = tensor->size / samples;
        const uint64_t size = std::min(kSampleBytes, stretch), first = tensor->offset + (stretch - size) / 2;
        for (uint64_t i = 0; i < samples; ++i) checksum.update(tensor->file->copy(first + i * stretch, size));
    }
    for (const auto& file : tensors.files()) file->check_unchanged();
}

}  // namespace

ModelIdentity ModelIdentity::of(const Checkpoint& checkpoint, const ModelOptions& options, const fs::path& mmproj) {
    const bool is_gguf = checkpoint.container() == Checkpoint::Container::gguf;
    ModelIdentity identity;
    identity.name_ = is_gguf ? checkpoint.path().filename().string() : folder_name(checkpoint.path());
    identity.fingerprint_ = fingerprint_of(checkpoint.stored());

    Checksum checksum = Checksum::sha256();
    for (const auto& [key, value] : checkpoint.config().object("the config"))
        if (!key.starts_with("tokenizer.")) checksum.update(key + value.dump());  // a state is stored with its tokens
    checksum.update(text("{} {}", static_cast<int>(options.quantize), static_cast<int>(options.expert_rows)));
    sample_every_tensor(checkpoint.stored(), checksum);
    if (!mmproj.empty()) sample_every_tensor(Checkpoint::open(mmproj)->stored(), checksum);
    for (const ScaledAdapter& scaled : options.adapters) {
        sample_every_tensor(scaled.adapter->tensors, checksum);
        for (const auto& [module, target] : scaled.adapter->targets)
            checksum.update(text("{} ", target.scale * scaled.scale));
    }
    identity.settings_ = checksum.digest().substr(0, 16);
    return identity;
}

}  // namespace kerf
