#include "ggml/weights/columns.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"

namespace kerf {
namespace {

// Where each column of the selection comes from.
struct Columns {
    int group = 0;
    std::vector<int> sources;  // a stored column of the source; for filler, one that has the same scale
    std::vector<int> order;    // as Weight::order()

    void add(int source, int input) {
        sources.push_back(source);
        order.push_back(input);
    }
};

// For each stored column of `weight`, its input's place in the selection, or -1.
std::vector<int> places_of(const Weight& weight, const std::vector<RowRange>& inputs) {
    std::vector<int> places(weight.inputs(), -1);
    int next = 0;
    for (const RowRange& range : inputs) {
        KERF_ASSERT(range.first >= 0 && range.step > 0 &&
                    range.first + (range.count - 1) * range.step < weight.inputs());
        for (int i = 0; i < range.count; ++i) places[range.first + i * range.step] = next++;
    }
    if (!weight.reordered()) return places;
    std::vector<int> order = weight.order();
    for (int& input : order) input = input < 0 ? -1 : places[input];
    return order;
}

// The largest group that needs no filler, so that kernels need not gather their input. Else that of the fewest bytes.
int choose_group(const WeightType& type, const std::vector<int>& members) {
    constexpr double kBitsPerGroup = 24;  // a typical scale and zero point
    const int kept = std::accumulate(members.begin(), members.end(), 0);
    const auto bits = [&](int group) {
        return filled_columns(members, group) * (code_bits(type.codes) + kBitsPerGroup / group);
    };
    int best = type.group;
    for (int group = type.group; group >= kMinGroup; group /= 2) {
        if (filled_columns(members, group) == kept) return group;
        if (bits(group) < bits(best)) best = group;
    }
    return best;
}

Columns lay_out(const Weight& weight, const std::vector<RowRange>& inputs) {
    const WeightType& type = weight.type();
    const std::vector<int> places = places_of(weight, inputs);
    const bool whole_blocks = type.scales == Scales::two_level;
    const int block = whole_blocks ? kSuperGroup : type.scales == Scales::none ? weight.cols() : type.group;
    std::vector<int> members(ceil_div(weight.cols(), block));
    for (int first = 0; first < weight.cols(); first += block)
        for (int col = first; col < std::min(first + block, weight.cols()); ++col)
            members[first / block] += places[col] >= 0;

    Columns columns{whole_blocks ? type.group : choose_group(type, members)};
    for (int first = 0; first < weight.cols(); first += block) {
        if (members[first / block] == 0) continue;
        while (columns.sources.size() % columns.group != 0) columns.add(columns.sources.back(), -1);
        for (int col = first; col < std::min(first + block, weight.cols()); ++col)
            if (whole_blocks || places[col] >= 0) columns.add(col, places[col]);
    }
    return columns;
}

// Whether the selection is a run of stored columns that needs neither filler nor another group.
bool is_plain_run(const Weight& weight, const std::vector<RowRange>& inputs) {
    if (weight.reordered() || inputs.size() != 1) return false;
    const WeightType& type = weight.type();
    const RowRange& run = inputs[0];
    if (run.step != 1 || run.first < 0 || run.count < 1 || run.first + run.count > weight.inputs()) return false;
    if (type.scales == Scales::two_level) return run.first % kSuperGroup == 0 && run.count % kSuperGroup == 0;
    return type.scales == Scales::none || run.first % type.group == 0;
}

// Copies a plane whose entries each cover `from_unit` columns to one whose entries cover `to_unit`.
template <class T>
void select_entries(const std::vector<T>& from, int from_unit, std::vector<T>& to, int to_unit, size_t rows,
                    const Columns& columns) {
    const size_t from_width = from.size() / rows, to_width = to.size() / rows;
    for (size_t entry = 0; entry < to_width; ++entry) {
        const size_t source = columns.sources[entry * to_unit] / from_unit;
        for (size_t row = 0; row < rows; ++row) to[row * to_width + entry] = from[row * from_width + source];
    }
}

void select_codes(const WeightRows& from, WeightRows& to, const Columns& columns) {
    const size_t from_width = from.code_bytes_per_row(), to_width = to.code_bytes_per_row(), size = to_width / to.cols;
    const std::vector<int>& sources = columns.sources;
    for (size_t first = 0, end = 0; first < sources.size(); first = end) {  // each run of neighbours
        for (++end; end < sources.size() && sources[end] == sources[end - 1] + 1;) ++end;
        for (size_t row = 0; row < static_cast<size_t>(to.rows); ++row)
            std::copy_n(&from.codes[row * from_width + sources[first] * size], (end - first) * size,
                        &to.codes[row * to_width + first * size]);
    }
}

// The layout is worked out anew for each strip: that costs as much as a few rows, and keeps 100,000 experts small.
class SelectedColumns : public Weight {
public:
    SelectedColumns(std::string name, const WeightType& type, const Shape& shape, WeightPtr source,
                    std::vector<RowRange> inputs)
        : Weight(std::move(name), type, shape), source_(std::move(source)), inputs_(std::move(inputs)) {}

    void read(int first, int count, WeightRows& out) const override {
        const Columns columns = lay_out(*source_, inputs_);
        WeightRows whole;
        source_->read(first, count, whole);
        out.reset(type(), count, cols());
        select_codes(whole, out, columns);
        const auto select = [&](auto plane, bool per_block) {
            select_entries(whole.*plane, per_block ? kSuperGroup : whole.type.group, out.*plane,
                           per_block ? kSuperGroup : columns.group, count, columns);
        };
        const bool two_level = type().scales == Scales::two_level;
        select(&WeightRows::scales, two_level);
        select(&WeightRows::minimums, two_level);
        select(&WeightRows::zeros, false);
        select(&WeightRows::sub_scales, false);
        select(&WeightRows::sub_minimums, false);
        out.row_scales = std::move(whole.row_scales);
    }

    std::vector<int> order() const override {
        return reordered() ? lay_out(*source_, inputs_).order : std::vector<int>();
    }

private:
    WeightPtr source_;
    std::vector<RowRange> inputs_;
};

}  // namespace

WeightPtr select_columns(std::string name, WeightPtr weight, std::vector<RowRange> inputs) {
    WeightType type = weight->type();
    Weight::Shape shape{.rows = weight->rows()};
    for (const RowRange& range : inputs) shape.inputs += range.count;
    shape.cols = shape.inputs;
    if (!is_plain_run(*weight, inputs)) {  // a plan cuts every expert many times, nearly always into plain runs
        const Columns columns = lay_out(*weight, inputs);
        type.group = columns.group;
        shape.cols = static_cast<int>(columns.order.size());
        for (int col = 0; col < shape.cols; ++col) shape.reordered |= columns.order[col] != col;
    }
    return std::make_shared<SelectedColumns>(std::move(name), type, shape, std::move(weight), std::move(inputs));
}

int64_t filled_columns(const std::vector<int>& members, int group) {
    int64_t cols = 0;
    for (const int count : members)
        if (count > 0) cols = round_up(cols, group) + count;
    return cols;
}

}  // namespace kerf
