// What every decoder shares.
#pragma once

#include <functional>

#include "ggml/weights/weight.h"
#include "quant/tensor.h"

// Compiles a hot loop a second time for AVX2, to be chosen when the program starts. ThreadSanitizer cannot start a
// program that makes such a choice.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define KERF_VECTORIZED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define KERF_VECTORIZED
#endif

namespace kerf {

// A linear layer as the model expects it: y = W x with W [rows, inputs].
struct LinearModule {
    std::string name;
    int rows = 0, inputs = 0;

    // Matrix `index` of a stack of experts that goes by this module's name.
    LinearModule expert(int index) const { return {name + "." + std::to_string(index), rows, inputs}; }
};

// Fills `out`, which has been reset to its size, with the rows from `first` on. Called from several threads at once.
using RowDecoder = std::function<void(int first, WeightRows& out)>;

// `order` is needed if the shape is reordered.
WeightPtr decoded_weight(std::string name, const WeightType& type, const Weight::Shape& shape, RowDecoder decode,
                         std::function<std::vector<int>()> order = {});

template <class MakeExpert>
std::vector<WeightPtr> each_expert(int count, const MakeExpert& make) {
    std::vector<WeightPtr> experts;
    experts.reserve(count);
    for (int expert = 0; expert < count; ++expert) experts.push_back(make(expert));
    return experts;
}

// `decode`, which also releases `sources` each time that it has served `rows` rows. A strip of rows cannot release
// what it shares pages with: a matrix stored by columns, or a few bytes of scales. It also throws if their files have
// changed since they were opened.
RowDecoder releasing(std::vector<StoredTensor> sources, int rows, RowDecoder decode);

// Copies columns [first, first + count) of `tensor`, which has `lines` rows of elements `width` bytes wide (2 or 4),
// into the rows of `out` [count, lines].
void gather_columns(const StoredTensor& tensor, int width, int lines, int first, int count, void* out);

// Converts floats of any stored width to f32. U8 is read as E8M0, the one use that formats have for a U8 scale.
void widen_floats(std::string_view dtype, const uint8_t* in, size_t count, float* out);
int float_width(std::string_view dtype);  // in bytes

// Element `index` of a tensor of floats.
float float_at(const StoredTensor& tensor, size_t index);

// NaN if there is one.
float largest_magnitude(std::span<const float> values);

// These throw Status::bad_file, naming `tensor`.
void expect_finite_scales(std::span<const float> scales, const StoredTensor& tensor);
void expect_no_e4m3_nan(std::span<const uint8_t> codes, const StoredTensor& tensor);

}  // namespace kerf
