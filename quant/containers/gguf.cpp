#include "quant/containers/gguf.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "base/numeric.h"
#include "quant/containers/model_files.h"
#include "quant/formats/gguf_types.h"

namespace kerf {
namespace {

// The largest real headers have about 12 MiB and a million values, nearly all of them the tokenizer's.
constexpr uint64_t kMaxHeaderBytes = uint64_t{256} << 20, kMaxValues = Json::kMaxValues, kMaxKeys = 65'536;
constexpr int kMaxArrayDepth = 8;
constexpr uint32_t kMaxGgufRank = 4, kDefaultAlignment = 32;

enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

struct NeedsMoreBytes {};

class HeaderParser {
public:
    HeaderParser(std::span<const uint8_t> start, uint64_t file_size, std::string_view source)
        : start_(start), file_size_(file_size), source_(source) {}

    GgufHeader parse() {
        check_signature();
        const uint64_t tensor_count = count(kMaxTensors, "tensors"), key_count = count(kMaxKeys, "metadata keys");
        GgufHeader header{metadata(key_count), {}};
        for (uint64_t i = 0; i < tensor_count; ++i) header.tensors.push_back(tensor());
        place(header.tensors, header.metadata["general.alignment"]);
        return header;
    }

private:
    Error damaged(const std::string& how) const { return {Status::bad_file, "{} is damaged: {}", source_, how}; }

    const uint8_t* take(uint64_t size) {
        if (size > kMaxHeaderBytes - at_)
            throw damaged(text("its header is larger than {}", bytes_text(kMaxHeaderBytes)));
        if (at_ + size > file_size_) throw truncated_file(source_, file_size_, at_ + size);
        if (at_ + size > start_.size()) throw NeedsMoreBytes();
        return start_.data() + std::exchange(at_, at_ + size);
    }

    template <class T>
    T read() {
        return load_unaligned<T>(take(sizeof(T)));
    }

    std::string_view string() {
        const auto size = read<uint64_t>();
        return {reinterpret_cast<const char*>(take(size)), size};
    }

    uint64_t count(uint64_t limit, const char* what) {
        const auto value = read<uint64_t>();
        if (value > limit) throw damaged(text("it claims {} {}, more than the limit of {}", value, what, limit));
        return value;
    }

    void check_signature() {
        if (std::memcmp(take(4), "GGUF", 4) != 0)
            throw Error(Status::bad_file, "{} is not a GGUF file; name a .gguf file or a safetensors model's folder",
                        source_);
        const auto version = read<uint32_t>();
        if (version != 0 && (version & 0xffff) == 0)
            throw Error(Status::unsupported, "{} is big-endian; convert it with gguf-convert-endian", source_);
        if (version != 2 && version != 3)
            throw Error(Status::unsupported, "{} is GGUF version {}; kerf reads versions 2 and 3", source_, version);
    }

    Json metadata(uint64_t key_count) {
        Json::Object members;
        std::unordered_set<std::string_view> keys;
        for (uint64_t i = 0; i < key_count; ++i) {
            const std::string_view key = string();
            if (!keys.insert(key).second) throw damaged(text("it has the key {} twice", key));
            members.emplace_back(key, value(read<ValueType>(), 0));
        }
        return members;
    }

    Json value(ValueType type, int depth) {
        switch (type) {
            case ValueType::u8: return read<uint8_t>();
            case ValueType::i8: return read<int8_t>();
            case ValueType::u16: return read<uint16_t>();
            case ValueType::i16: return read<int16_t>();
            case ValueType::u32: return read<uint32_t>();
            case ValueType::i32: return read<int32_t>();
            case ValueType::i64: return read<int64_t>();
            case ValueType::f32: return read<float>();
            case ValueType::f64: return read<double>();
            case ValueType::boolean: return read<uint8_t>() != 0;
            case ValueType::string: return std::string(string());
            case ValueType::array: return array(depth + 1);
            case ValueType::u64: {
                const auto number = read<uint64_t>();
                return number <= INT64_MAX ? Json(number) : Json(static_cast<double>(number));
            }
        }
        throw damaged(text("its metadata has a value of the unknown type {}", static_cast<uint32_t>(type)));
    }

    Json array(int depth) {
        if (depth > kMaxArrayDepth) throw damaged(text("its metadata nests deeper than {} levels", kMaxArrayDepth));
        const auto type = read<ValueType>();
        const uint64_t size = count(kMaxValues, "values in an array");
        values_ += size;
        if (values_ > kMaxValues) throw damaged(text("its metadata has more than {} values", kMaxValues));
        Json::Array items;
        items.reserve(std::min(size, start_.size() - at_));
        for (uint64_t i = 0; i < size; ++i) items.push_back(value(type, depth));
        return items;
    }

    // The offset is still relative to the data.
    TensorInfo tensor() {
        std::string name(string());
        const std::string what = text("{}: tensor {}", source_, name);
        const auto rank = read<uint32_t>();
        if (rank > kMaxGgufRank) throw damaged(text("tensor {} has {} axes", name, rank));
        TensorShape shape(rank);
        for (auto axis = shape.rbegin(); axis != shape.rend(); ++axis) *axis = read<int64_t>();
        const GgufType& type = gguf_type(read<uint32_t>(), what);
        const uint64_t size = checked_product(shape, type.block_bytes, what) / type.block_weights;
        if ((shape.empty() ? 1 : shape.back()) % type.block_weights != 0)
            throw damaged(text("tensor {} has shape {}, but {} needs rows of whole blocks of {}", name,
                               shape_text(shape), type.name, type.block_weights));
        return {std::move(name), type.name, std::move(shape), read<uint64_t>(), size};
    }

    void place(std::vector<TensorInfo>& tensors, const Json& stated_alignment) const {
        const uint64_t alignment = stated_alignment.is_null()
                                       ? kDefaultAlignment
                                       : stated_alignment.integer(text("{}: general.alignment", source_));
        if (!std::has_single_bit(alignment) || alignment > UINT32_MAX)
            throw damaged("general.alignment is no power of two");
        std::ranges::sort(tensors, {}, [](const TensorInfo& tensor) { return std::pair(tensor.offset, tensor.size); });
        const uint64_t data_start = round_up(at_, alignment);
        uint64_t end = at_;
        for (TensorInfo& tensor : tensors) {
            if (__builtin_add_overflow(tensor.offset, data_start, &tensor.offset) || tensor.offset % alignment != 0 ||
                tensor.offset < end || __builtin_add_overflow(tensor.offset, tensor.size, &end))
                throw damaged(text("tensor {} is misplaced, or overlaps another", tensor.name));
        }
        if (end > file_size_) throw truncated_file(source_, file_size_, end);
    }

    std::span<const uint8_t> start_;
    uint64_t file_size_;
    std::string_view source_;
    uint64_t at_ = 0, values_ = 0;
};

}  // namespace

std::optional<GgufHeader> parse_gguf_header(std::span<const uint8_t> start, uint64_t file_size,
                                            std::string_view source) {
    try {
        return HeaderParser(start, file_size, source).parse();
    } catch (const NeedsMoreBytes&) {
        return std::nullopt;
    }
}

}  // namespace kerf
