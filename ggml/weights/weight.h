// Weights before they are loaded: shapes and types are known at once, and the numbers are read on demand.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ggml/weights/weight_type.h"

namespace kerf {

// Some rows of a matrix with every field unpacked: the form in which a file format hands weights to a backend.
// Planes are row-major, and those that the type does not use are empty.
struct WeightRows {
    WeightType type;
    int rows = 0, cols = 0;

    std::vector<uint8_t> codes;      // [rows, cols]: a byte per code, the floats as they are stored, or GridOctets
    std::vector<float> scales;       // [rows, groups], each exact in its stored type; two_level: [rows, blocks]
    std::vector<float> minimums;     // like `scales`; with two_level a group's m is -minimums * sub_minimums
    std::vector<uint8_t> zeros;      // [rows, groups]
    std::vector<int8_t> sub_scales;  // [rows, groups]
    std::vector<uint8_t> sub_minimums;
    std::vector<float> row_scales;  // [rows]: multiplies the whole row (a per-channel or per-tensor scale)

    // Sizes the planes, keeping their memory, and sets `row_scales` to 1. The rest is left for the caller to fill.
    void reset(const WeightType& new_type, int new_rows, int new_cols);

    int groups() const { return (cols + type.group - 1) / type.group; }
    int scales_per_row() const;
    size_t code_bytes_per_row() const;

    // Copies rows [first, first + count) of `from`, which has the same type and columns, to row `at` onward.
    void copy_rows(const WeightRows& from, int first, int count, int at);

    // The definition of what the fields mean: one row as `cols` floats.
    void dequantize(int row, float* out) const;
};

// A matrix [rows, inputs] for y = W x. Its `cols` stored columns are the inputs in order, unless it is `reordered`.
// Implementations are immutable and may be read from several threads at once.
class Weight {
public:
    struct Shape {
        int rows = 0, inputs = 0, cols = 0;
        bool reordered = false;
    };

    Weight(std::string name, const WeightType& type, const Shape& shape);
    Weight(std::string name, const WeightType& type, int rows, int cols)
        : Weight(std::move(name), type, Shape{rows, cols, cols}) {}
    virtual ~Weight() = default;

    const std::string& name() const { return name_; }
    const WeightType& type() const { return type_; }
    const Shape& shape() const { return shape_; }
    int rows() const { return shape_.rows; }
    int inputs() const { return shape_.inputs; }
    int cols() const { return shape_.cols; }
    bool reordered() const { return shape_.reordered; }

    // Resets `out` and fills it with rows [first, first + count).
    virtual void read(int first, int count, WeightRows& out) const = 0;

    // If `reordered`: for each stored column the input that it multiplies, or -1 for filler, which multiplies zero.
    // Each input appears once. This is how act-order weights get contiguous groups, and odd group sizes become
    // multiples of 16.
    virtual std::vector<int> order() const { return {}; }

private:
    std::string name_;
    WeightType type_;
    Shape shape_;
};

using WeightPtr = std::shared_ptr<const Weight>;

// Rows first, first + step, ...: `count` of them.
struct RowRange {
    int first = 0, count = 0, step = 1;
};

// The given rows of `weight`, one range after another.
WeightPtr select_rows(std::string name, WeightPtr weight, std::vector<RowRange> ranges);

// The whole matrix as f32 [rows, inputs], with any reordering undone.
std::vector<float> dequantize(const Weight& weight);

// A small f32 parameter: norm gains, a bias, convolution taps.
struct Constant {
    std::string name;
    int size = 0;
    std::function<std::vector<float>()> read;
};

using ConstantPtr = std::shared_ptr<const Constant>;

ConstantPtr constant(std::string name, std::vector<float> values);

// `weight` times element `index` of `factors`. Its codes and scales stay as they are: the factor joins `row_scales`.
WeightPtr times_factor(WeightPtr weight, ConstantPtr factors, int index);

}  // namespace kerf
