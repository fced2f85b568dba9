#include "quant/decoding.h"

#include "ggml/base/error.h"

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

}  // namespace

WeightPtr decoded_weight(std::string name, const WeightType& type, const Weight::Shape& shape, RowDecoder decode,
                         std::function<std::vector<int>()> order) {
    return std::make_shared<DecodedWeight>(std::move(name), type, shape, std::move(decode), std::move(order));
}

}  // namespace kerf
