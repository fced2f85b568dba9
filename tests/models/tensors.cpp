#include "tests/models/tensors.h"

#include <fstream>
#include <numeric>

#include "base/numeric.h"
#include "ggml/graph/step.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

uint64_t seed_of(const std::string& name) {  // FNV-1a
    uint64_t seed = 0xcbf29ce484222325;
    for (const char letter : name) seed = (seed ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
    return seed;
}

size_t elements(const Shape& shape) {
    return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

template <class Element>
std::string bytes_of(size_t count, Element element) {
    constexpr size_t size = sizeof element(0);
    std::string bytes(count * size, 0);
    for (size_t i = 0; i < count; ++i) {
        const auto value = element(i);
        std::memcpy(&bytes[i * size], &value, size);
    }
    return bytes;
}

using Entries = std::vector<const std::pair<const std::string, StoredTensor>*>;

void write_shard(const std::filesystem::path& path, const Entries& entries) {
    Json::Object header;
    size_t offset = 0;
    for (const auto* entry : entries) {
        const auto& [name, tensor] = *entry;
        header.emplace_back(name, Json::Object{{"dtype", tensor.dtype},
                                               {"shape", Json::Array(tensor.shape.begin(), tensor.shape.end())},
                                               {"data_offsets", Json::Array{offset, offset + tensor.bytes.size()}}});
        offset += tensor.bytes.size();
    }
    const std::string json = Json(std::move(header)).dump();
    std::ofstream file(path, std::ios::binary);
    file << bytes_of(1, [&](size_t) { return uint64_t{json.size()}; }) << json;
    for (const auto* entry : entries) file << entry->second.bytes;
    if (!file.flush()) throw Error(Status::io, "cannot write {}", path.string());
}

}  // namespace

FloatTensor seeded_floats(const std::string& name, double mean, double spread, const Shape& shape) {
    const uint64_t seed = seed_of(name);
    FloatTensor tensor{shape, std::vector<float>(elements(shape))};
    for (size_t i = 0; i < tensor.values.size(); ++i) {
        const double uniform = static_cast<int>(mix_bits(seed + i) >> 48) / 32768.0 - 1;
        tensor.values[i] = from_bf16(to_bf16(static_cast<float>(mean + spread * uniform)));
    }
    return tensor;
}

StoredTensor seeded_codes(const std::string& name, const std::string& dtype, const Shape& shape) {
    const size_t size = elements(shape) * (dtype == "I32" ? 4 : 1);
    std::string bytes = bytes_of(ceil_div(size, 8), [seed = seed_of(name)](size_t i) { return mix_bits(seed + i); });
    bytes.resize(size);
    return {dtype, shape, std::move(bytes)};
}

StoredTensor stored(const FloatTensor& tensor, const std::string& dtype) {
    const auto as = [&](auto convert) {
        return StoredTensor{dtype, tensor.shape,
                            bytes_of(tensor.values.size(), [&](size_t i) { return convert(tensor.values[i]); })};
    };
    if (dtype == "F32") return as([](float value) { return value; });
    if (dtype == "F16") return as([](float value) { return to_f16(value); });
    return as([](float value) { return to_bf16(value); });
}

void CheckpointFiles::write(const std::filesystem::path& folder) const {
    std::ofstream(folder / "config.json") << config.dump();
    const auto file_of = [&](size_t shard) {
        return shards == 1 ? "model.safetensors" : text("model-{:05}-of-{:05}.safetensors", shard + 1, shards);
    };
    std::vector<Entries> contents(shards);
    Json::Object weight_map;
    for (const auto& entry : tensors) {
        const size_t shard = weight_map.size() % shards;
        contents[shard].push_back(&entry);
        weight_map.emplace_back(entry.first, file_of(shard));
    }
    for (int shard = 0; shard < shards; ++shard) write_shard(folder / file_of(shard), contents[shard]);
    if (shards > 1)
        std::ofstream(folder / "model.safetensors.index.json") << Json(Json::Object{{"weight_map", weight_map}}).dump();
}

std::unique_ptr<Model> CheckpointFiles::describe(const ModelOptions& options) const {
    const TempFolder folder;
    write(folder.path());
    return test::describe(folder.path(), options);
}

std::unique_ptr<Model> describe(const std::filesystem::path& path, const ModelOptions& options) {
    return Model::describe(*Checkpoint::open(path), options);
}

}  // namespace kerf::test
