// Fitting a format's groups of any size and membership to those of a WeightType: consecutive, and a power of two.
#pragma once

#include <optional>
#include <vector>

#include "quant/tensor.h"

namespace kerf {

// Which of a matrix's inputs share a scale, as stored.
struct Grouping {
    int inputs = 0;
    int size = 0;                       // at most `inputs`; the last group may be short
    std::optional<StoredTensor> index;  // act-order: each input's group, in place of input / size

    // A size of -1, or one beyond `inputs`, means one group.
    static Grouping of(int inputs, int size) { return {inputs, size < 0 || size > inputs ? inputs : size}; }

    int count() const { return (inputs - 1) / size + 1; }

    // Reads and checks `tensor`, and keeps it as the index unless it says no more than `size` does.
    void set_index(const StoredTensor& tensor);
};

struct ColumnLayout {
    int group = 0, cols = 0;
    std::vector<int> sources;  // for each group of columns, the stored group whose scale it has
    std::vector<int> order;    // as Weight::order(); empty if the columns are the inputs
};

// Repeats scales over smaller groups where that is enough. Otherwise sorts the inputs by group, stably, and fills each
// group up, choosing the largest size that takes no more filler than the smallest.
ColumnLayout lay_out_columns(const Grouping& grouping);

}  // namespace kerf
