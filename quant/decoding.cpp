#include "quant/decoding.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/numeric.h"

namespace kerf {
namespace {

class DecodedWeight : public Weight {
public:
    DecodedWeight(std::string name, const WeightType& type, const Shape& shape, RowDecoder decode,
                  std::function<std::vector<int>()> order)
        : Weight(std::move(name), type, shape), decode_(std::move(decode)), order_(std::move(order)) {}

    void read(int first, int count, WeightRows& out) const override {
        KERF_ASSERT(first >= 0 && count >= 0 && count <= rows() - first);
        out.reset(type(), count, cols());
        if (count > 0) decode_(first, out);
    }
    std::vector<int> order() const override { return reordered() ? order_() : std::vector<int>(); }

private:
    RowDecoder decode_;
    std::function<std::vector<int>()> order_;
};

template <size_t Width>
void transpose(const uint8_t* in, size_t stride, size_t lines, size_t count, uint8_t* out) {
    // Lines are often a power of two apart and so share a cache set, which holds about this many.
    constexpr size_t tile = 8;
    const auto copy = [=](size_t line, size_t column) {
        std::memcpy(out + (column * lines + line) * Width, in + line * stride + column * Width, Width);
    };
    size_t line = 0;
    for (; line + tile <= lines; line += tile)
        for (size_t column = 0; column < count; ++column)
            for (size_t i = 0; i < tile; ++i) copy(line + i, column);
    for (; line < lines; ++line)
        for (size_t column = 0; column < count; ++column) copy(line, column);
}

}  // namespace

WeightPtr decoded_weight(std::string name, const WeightType& type, const Weight::Shape& shape, RowDecoder decode,
                         std::function<std::vector<int>()> order) {
    return std::make_shared<DecodedWeight>(std::move(name), type, shape, std::move(decode), std::move(order));
}

RowDecoder releasing(std::vector<StoredTensor> sources, int rows, RowDecoder decode) {
    return [sources = std::move(sources), rows, decode = std::move(decode),
            served = std::make_shared<std::atomic<int64_t>>(0)](int first, WeightRows& out) {
        decode(first, out);
        const bool whole = served->fetch_add(out.rows) % rows + out.rows >= rows;
        const bool is_looked_up = out.rows == 1;  // long after loading, and trusted at once
        for (const StoredTensor& source : sources) {
            if (whole || is_looked_up || source.file->has_faulted()) source.file->check_unchanged();
            if (whole) source.release(source.bytes());
        }
    };
}

void gather_columns(const StoredTensor& tensor, int width, int lines, int first, int count, void* out) {
    const size_t stride = tensor.size / lines, begin = static_cast<size_t>(first) * width;
    KERF_ASSERT(begin + static_cast<size_t>(count) * width <= stride);
    (width == 2 ? transpose<2> : transpose<4>)(&tensor.bytes()[begin], stride, lines, count,
                                               static_cast<uint8_t*>(out));
}

KERF_VECTORIZED void widen_floats(std::string_view dtype, const uint8_t* in, size_t count, float* out) {
    if (dtype == "F32") {
        std::memcpy(out, in, count * sizeof(float));
    } else if (dtype == "F16") {
        for (size_t i = 0; i < count; ++i) out[i] = from_f16(load_unaligned<uint16_t>(in + 2 * i));
    } else if (dtype == "BF16") {
        for (size_t i = 0; i < count; ++i) out[i] = from_bf16(load_unaligned<uint16_t>(in + 2 * i));
    } else if (dtype == "F8_E4M3") {
        for (size_t i = 0; i < count; ++i) out[i] = from_e4m3(in[i]);
    } else {
        for (size_t i = 0; i < count; ++i) out[i] = from_e8m0(in[i]);
    }
}

int float_width(std::string_view dtype) { return dtype == "F32" ? 4 : dtype == "F16" || dtype == "BF16" ? 2 : 1; }

float float_at(const StoredTensor& tensor, size_t index) {
    const int width = float_width(tensor.dtype);
    float value = 0;
    widen_floats(tensor.dtype, tensor.bytes(index * width, width).data(), 1, &value);
    return value;
}

KERF_VECTORIZED float largest_magnitude(std::span<const float> values) {
    return largest_magnitude<int32_t>(values.data(), values.size());
}

void expect_finite_scales(std::span<const float> scales, const StoredTensor& tensor) {
    if (!std::isfinite(largest_magnitude(scales)))
        throw Error(Status::bad_file, "tensor {} gives a scale that is NaN or infinite; the checkpoint is damaged",
                    tensor.name);
}

void expect_no_e4m3_nan(std::span<const uint8_t> codes, const StoredTensor& tensor) {
    uint8_t largest = 0;
    for (const uint8_t code : codes) largest = std::max<uint8_t>(largest, code & 0x7f);
    if (largest == 0x7f) throw Error(Status::bad_file, "tensor {} holds a NaN; the checkpoint is damaged", tensor.name);
}

}  // namespace kerf
