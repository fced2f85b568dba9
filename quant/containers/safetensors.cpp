#include "quant/containers/safetensors.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/numeric.h"
#include "quant/containers/model_files.h"

namespace kerf {
namespace {

constexpr uint64_t kLengthBytes = 8, kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct Dtype {
    std::string_view name;
    int bits;
};

constexpr Dtype kDtypes[] = {
    {"BF16", 16}, {"F16", 16},    {"F32", 32},    {"I32", 32},    {"U8", 8},          {"F8_E4M3", 8},
    {"I8", 8},    {"I64", 64},    {"BOOL", 8},    {"U16", 16},    {"I16", 16},        {"U32", 32},
    {"U64", 64},  {"F64", 64},    {"C64", 64},    {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
    {"F4", 4},    {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F8_E8M0", 8},
};

TensorInfo parse_entry(const std::string& name, const Json& entry, uint64_t data_start, std::string_view source) {
    const std::string what = text("{}: tensor {}", source, name);
    const std::string& dtype_name = entry["dtype"].string(what + ": dtype");
    const Dtype* dtype = std::ranges::find(kDtypes, dtype_name, &Dtype::name);
    if (dtype == std::end(kDtypes)) throw Error(Status::unsupported, "{} has the unknown dtype {}", what, dtype_name);

    const auto integers = [&](const char* key) {
        const std::string field = text("{}: {}", what, key);
        std::vector<int64_t> values;
        for (const Json& value : entry[key].array(field)) values.push_back(value.integer(field));
        return values;
    };
    TensorShape shape = integers("shape");
    if (shape.size() > kMaxRank) throw Error(Status::bad_file, "{} has more than {} axes", what, kMaxRank);
    const std::vector<int64_t> range = integers("data_offsets");
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0])
        throw Error(Status::bad_file, "{}: data_offsets must be [begin, end]", what);

    const uint64_t size = range[1] - range[0], bits = checked_product(shape, dtype->bits, what);
    if (bits % 8 != 0 || bits / 8 != size)
        throw Error(Status::bad_file, "{} has {} bytes, which does not match {} {}", what, size, dtype->name,
                    shape_text(shape));
    return {name, dtype->name, std::move(shape), data_start + range[0], size};
}

}  // namespace

uint64_t safetensors_header_size(std::span<const uint8_t> start, uint64_t file_size, std::string_view source) {
    if (start.size() < kLengthBytes) throw truncated_file(source, file_size, kLengthBytes);
    const auto length = load_unaligned<uint64_t>(start.data());
    if (length > kMaxHeaderBytes && length <= file_size - kLengthBytes)
        throw Error(Status::bad_file, "{} has a header of {} bytes, above the format's limit of {}", source, length,
                    kMaxHeaderBytes);
    if (length < 2 || length > kMaxHeaderBytes)
        throw Error(Status::bad_file, "{} is not a safetensors file, or is damaged; download it again", source);
    if (kLengthBytes + length > file_size) throw truncated_file(source, file_size, kLengthBytes + length);
    return kLengthBytes + length;
}

std::vector<TensorInfo> parse_safetensors_header(std::span<const uint8_t> start, uint64_t file_size,
                                                 std::string_view source) {
    const uint64_t data_start = safetensors_header_size(start, file_size, source);
    KERF_ASSERT(start.size() >= data_start);
    const std::string what = text("the header of {}", source);
    const Json header =
        Json::parse({reinterpret_cast<const char*>(start.data()) + kLengthBytes, data_start - kLengthBytes}, what);

    std::vector<TensorInfo> tensors;
    for (const auto& [name, entry] : header.object(what))
        if (name != "__metadata__") tensors.push_back(parse_entry(name, entry, data_start, source));
    std::ranges::sort(tensors, {}, [](const TensorInfo& tensor) { return std::pair(tensor.offset, tensor.size); });

    uint64_t end = data_start;
    for (const TensorInfo& tensor : tensors) {
        if (tensor.offset != end)
            throw Error(Status::bad_file, "{} is damaged: tensor {} {} the data before it", source, tensor.name,
                        tensor.offset < end ? "overlaps" : "leaves a gap after");
        end += tensor.size;
    }
    if (end > file_size) throw truncated_file(source, file_size, end);
    if (end < file_size)
        throw Error(Status::bad_file, "{} has {} bytes after its last tensor; download it again", source,
                    file_size - end);
    return tensors;
}

}  // namespace kerf
