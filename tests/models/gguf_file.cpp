#include "tests/models/gguf_file.h"

#include "quant/tensor.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

template <class T>
std::string raw(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string counted(const std::string& string) { return raw<uint64_t>(string.size()) + string; }

uint32_t type_of(const Json& value) {
    return value.is_bool() ? 7 : value.is_string() ? 8 : value.is_array() ? 9 : value.is_integer() ? 11 : 12;
}

std::string encoded(const Json& value) {
    if (value.is_bool()) return raw(value.boolean(""));
    if (value.is_string()) return counted(value.string(""));
    if (value.is_number()) return value.is_integer() ? raw(value.integer("")) : raw(value.number(""));
    const Json::Array& items = value.array("a GGUF's value");
    std::string bytes = raw(items.empty() ? 0 : type_of(items[0])) + raw<uint64_t>(items.size());
    for (const Json& item : items) bytes += encoded(item);
    return bytes;
}

void align(std::string& bytes) { bytes.append(-bytes.size() % 32, '\0'); }

}  // namespace

GgufFile::GgufFile(const std::filesystem::path& path) {
    const std::unique_ptr<Checkpoint> file = Checkpoint::open(path);
    metadata = file->config();
    for (const auto* tensor : file->stored().by_name())
        tensors[tensor->name] = {tensor->shape, file->floats(tensor->name, tensor->shape)->read()};
}

void GgufFile::rename(const std::string& from, const std::string& to) {
    const auto renamed = [&](std::string name) {
        const size_t at = name.find(from);
        return at == std::string::npos ? name : name.replace(at, from.size(), to);
    };
    Json::Object members = metadata.object("");
    for (auto& member : members) member.first = renamed(member.first);
    metadata = members;
    for (auto& [name, tensor] : std::exchange(tensors, {})) tensors[renamed(name)] = std::move(tensor);
}

void GgufFile::erase_key(const std::string& key) {
    Json::Object members = metadata.object("");
    std::erase_if(members, [&](const auto& member) { return member.first == key; });
    metadata = members;
}

std::string GgufFile::bytes() const {
    const Json::Object& members = metadata.object("");
    std::string header = "GGUF" + raw<uint32_t>(3) + raw<uint64_t>(tensors.size()) + raw<uint64_t>(members.size()),
                data;
    for (const auto& [key, value] : members)
        header.append(counted(key)).append(raw(type_of(value))).append(encoded(value));
    for (const auto& [name, tensor] : tensors) {
        header += counted(name) + raw<uint32_t>(tensor.shape.size());
        for (auto axis = tensor.shape.rbegin(); axis != tensor.shape.rend(); ++axis) header += raw(*axis);
        header += raw<uint32_t>(0) + raw<uint64_t>(data.size());
        align(data += stored(tensor, "F32").bytes);
    }
    align(header);
    return header + data;
}

std::unique_ptr<Model> GgufFile::describe(const ModelOptions& options) const {
    return test::describe(TempFolder().write("model.gguf", bytes()), options);
}

}  // namespace kerf::test
