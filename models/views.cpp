#include "models/views.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"

namespace kerf {
namespace {

ConstantPtr lazy_constant(std::string name, int size, std::function<std::vector<float>()> read) {
    return std::make_shared<Constant>(Constant{std::move(name), size, std::move(read)});
}

class Concatenated : public Weight {
public:
    Concatenated(WeightPtr top, WeightPtr bottom)
        : Weight(top->name() + "+" + bottom->name().substr(bottom->name().rfind('.') + 1), top->type(),
                 {2 * top->rows(), top->inputs(), top->cols(), top->reordered()}),
          top_(std::move(top)),
          bottom_(std::move(bottom)) {
        if (top_->type() != bottom_->type() || top_->cols() != bottom_->cols() ||
            top_->reordered() != bottom_->reordered())
            refuse(text("types ({} and {})", top_->type().name(), bottom_->type().name()));
    }

    void read(int first, int count, WeightRows& out) const override {
        const int above = std::min(count, top_->rows() - first);
        if (above == count) return top_->read(first, count, out);
        if (above <= 0) return bottom_->read(-above, count, out);
        WeightRows piece;
        out.reset(type(), count, cols());
        top_->read(first, above, piece);
        out.copy_rows(piece, 0, above, 0);
        bottom_->read(0, count - above, piece);
        out.copy_rows(piece, 0, count - above, above);
    }

    std::vector<int> order() const override {
        std::vector<int> columns = top_->order();
        if (columns != bottom_->order()) refuse("column orders");
        return columns;
    }

private:
    [[noreturn]] void refuse(const std::string& what) const {
        throw Error(Status::unsupported,
                    "{} and {} are halves of one matrix, but have different {}; quantize them alike", top_->name(),
                    bottom_->name(), what);
    }

    WeightPtr top_, bottom_;
};

}  // namespace

std::vector<RowRange> rows_in_each(int count, int period, int first, int length) {
    std::vector<RowRange> ranges(count);
    for (int block = 0; block < count; ++block) ranges[block] = {block * period + first, length};
    return ranges;
}

Projection select_part(const Projection& whole, std::string_view part, const std::vector<RowRange>& ranges) {
    const std::string suffix = part.empty() ? "" : text("[{}]", part);
    Projection selected{.weight = select_rows(whole.weight->name() + suffix, whole.weight, ranges),
                        .bias = whole.bias ? select_values(whole.bias, ranges) : nullptr,
                        .updates = whole.updates};
    for (LowRank& update : selected.updates) update.b = select_rows(update.b->name() + suffix, update.b, ranges);
    return selected;
}

ConstantPtr select_values(const ConstantPtr& whole, const std::vector<RowRange>& ranges) {
    int size = 0;
    for (const RowRange& range : ranges) size += range.count;
    return lazy_constant(whole->name, size, [whole, ranges] {
        const std::vector<float> all = whole->read();
        std::vector<float> selected;
        for (const RowRange& range : ranges)
            for (int i = 0; i < range.count; ++i) selected.push_back(all[range.first + i * range.step]);
        return selected;
    });
}

Projection concatenate(const Projection& top, const Projection& bottom) {
    const WeightPtr weight = std::make_shared<Concatenated>(top.weight, bottom.weight);
    return {weight, lazy_constant(weight->name() + ".bias", weight->rows(), [first = top.bias, second = bottom.bias] {
                std::vector<float> values = first->read();
                const std::vector<float> rest = second->read();
                values.insert(values.end(), rest.begin(), rest.end());
                return values;
            })};
}

std::vector<ConstantPtr> unstack(const ConstantPtr& matrix, int count) {
    // The rows share one reading of the matrix, or loading them all would take time quadratic in their number.
    struct Shared {
        std::mutex mutex;
        std::vector<float> values;
    };
    const auto shared = std::make_shared<Shared>();
    const int size = matrix->size / count;
    std::vector<ConstantPtr> rows(count);
    for (int row = 0; row < count; ++row) {
        rows[row] = lazy_constant(text("{}.{}", matrix->name, row), size, [matrix, shared, row, size] {
            const std::lock_guard lock(shared->mutex);
            if (shared->values.empty()) shared->values = matrix->read();
            const float* first = shared->values.data() + static_cast<size_t>(row) * size;
            return std::vector<float>(first, first + size);
        });
    }
    return rows;
}

ConstantPtr transformed(const ConstantPtr& source, const std::function<float(float)>& function) {
    return lazy_constant(source->name, source->size, [source, function] {
        std::vector<float> values = source->read();
        for (float& value : values) value = function(value);
        return values;
    });
}

}  // namespace kerf
