#include "tests/quant/files.h"

#include "base/os/files.h"
#include "quant/containers/safetensors.h"
#include "quant/formats/format.h"
#include "tests/support/json.h"

namespace kerf::test {

std::string safetensors_file(const std::string& header, const std::string& data) {
    return bytes_of<uint64_t>({header.size()}) + header + data;
}

std::string safetensors_file(const RawTensors& tensors) {
    Json::Object header;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
        header.emplace_back(
            name, Json::Object{{"dtype", tensor.dtype},
                               {"shape", Json::Array(tensor.shape.begin(), tensor.shape.end())},
                               {"data_offsets", Json::Array{data.size(), data.size() + tensor.bytes.size()}}});
        data += tensor.bytes;
    }
    return safetensors_file(Json(header).dump(), data);
}

EditableCheckpoint::EditableCheckpoint(const std::string& fixture) {
    const std::filesystem::path folder = kFormatFixtures / fixture;
    quantization = quantization_config(read_json(folder / "config.json"), folder);
    const MappedFile file(folder / "model.safetensors");
    for (const TensorInfo& info : parse_safetensors_header(file.bytes(), file.bytes().size(), fixture)) {
        const std::span<const uint8_t> bytes = file.bytes().subspan(info.offset, info.size);
        tensors[info.name] = {std::string(info.dtype), info.shape, {bytes.begin(), bytes.end()}};
    }
}

void EditableCheckpoint::configure(const std::string& settings) {
    const Json members = Json::parse(settings, "the test's settings");
    for (const auto& [key, value] : members.object("")) quantization.set(key, value);
}

std::unique_ptr<Checkpoint> EditableCheckpoint::open() const {
    const TempFolder folder;
    folder.write("config.json", Json(Json::Object{{"quantization_config", quantization}}).dump());
    folder.write("model.safetensors", safetensors_file(tensors));
    return Checkpoint::open(folder.path());
}

}  // namespace kerf::test
