#include "quant/formats/column_layout.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/weights/columns.h"
#include "ggml/weights/weight_type.h"

namespace kerf {
namespace {

constexpr int64_t kMaxColumns = 1 << 28, kLargePrime = 2'654'435'761;

std::vector<int> group_of_each_input(const Grouping& grouping) {
    std::vector<int> groups(grouping.inputs);
    if (!grouping.index) {
        for (int input = 0; input < grouping.inputs; ++input) groups[input] = input / grouping.size;
        return groups;
    }
    if (!grouping.index->has_data) {  // a plan is much the same for any shuffle
        for (int input = 0; input < grouping.inputs; ++input)
            groups[input] = static_cast<int>(input * kLargePrime % grouping.inputs) / grouping.size;
        return groups;
    }
    const uint8_t* stored = grouping.index->bytes().data();
    const bool wide = grouping.index->dtype == "I64";
    const int count = grouping.count();
    for (size_t input = 0; input < groups.size(); ++input) {
        const int64_t group =
            wide ? load_unaligned<int64_t>(stored + 8 * input) : load_unaligned<int32_t>(stored + 4 * input);
        if (group < 0 || group >= count)
            throw Error(Status::bad_file, "tensor {} puts input {} in group {}, but there are {} groups",
                        grouping.index->name, input, group, count);
        groups[input] = static_cast<int>(group);
    }
    return groups;
}

ColumnLayout repeat_groups(const Grouping& grouping) {
    const int lowest_bit = grouping.size & -grouping.size;
    ColumnLayout layout{grouping.count() == 1 ? kSuperGroup : std::min(lowest_bit, kSuperGroup), grouping.inputs};
    layout.sources.resize((layout.cols - 1) / layout.group + 1);
    for (size_t group = 0; group < layout.sources.size(); ++group)
        layout.sources[group] = static_cast<int>(group) * layout.group / grouping.size;
    return layout;
}

ColumnLayout sort_and_fill(const Grouping& grouping) {
    const std::vector<int> groups = group_of_each_input(grouping);
    std::vector<int> members(grouping.count());
    for (const int group : groups) ++members[group];

    const int64_t cols = filled_columns(members, kMinGroup);
    if (cols > kMaxColumns)
        throw Error(Status::unsupported, "{} inputs in groups of {} need more than {} columns", grouping.inputs,
                    grouping.size, kMaxColumns);
    ColumnLayout layout{kSuperGroup, static_cast<int>(cols)};
    while (filled_columns(members, layout.group) > cols) layout.group /= 2;

    std::vector<size_t> next_column(members.size());
    for (size_t source = 0; source < members.size(); ++source) {
        next_column[source] = layout.sources.size() * layout.group;
        layout.sources.insert(layout.sources.end(), ceil_div(members[source], layout.group), static_cast<int>(source));
    }
    layout.order.assign(layout.cols, -1);
    for (int input = 0; input < grouping.inputs; ++input) layout.order[next_column[groups[input]]++] = input;
    return layout;
}

}  // namespace

void Grouping::set_index(const StoredTensor& tensor) {
    tensor.expect_dtype({"I32", "I64"});
    tensor.expect_shape({inputs});
    index = tensor;
    const std::vector<int> groups = group_of_each_input(*this);
    for (int group = 0; group < count(); ++group) {
        const auto begin = groups.begin() + static_cast<ptrdiff_t>(group) * size;
        if (std::any_of(begin, begin + std::min(size, inputs - group * size), [=](int each) { return each != group; }))
            return;
    }
    index.reset();
}

ColumnLayout lay_out_columns(const Grouping& grouping) {
    const bool in_place = !grouping.index && (grouping.count() == 1 || grouping.size % kMinGroup == 0);
    return in_place ? repeat_groups(grouping) : sort_and_fill(grouping);
}

}  // namespace kerf
