#include "models/module.h"

#include "models/views.h"

namespace kerf {

Module Module::operator[](std::string_view child) const {
    Module module = *this;
    module.path_.append(path_.empty() ? "" : ".").append(child);
    return module;
}

Module Module::as_stored() const {
    Module module = *this;
    module.quantize_ = Quantize::none;
    return module;
}

Module Module::sensitive() const {
    Module module = *this;
    if (quantize_ == Quantize::int4) module.quantize_ = Quantize::int8;
    return module;
}

Module Module::with(const Config& config) const {
    Module module = *this;
    module.config_ = &config;
    return module;
}

Projection Module::projection(int rows, int inputs, Bias bias) const {
    Projection projection = dialect_->projection(path_, rows, inputs, bias);
    projection.weight = quantized(projection.weight, quantize_);
    return projection;
}

void Module::read_siblings(std::initializer_list<Child> children, int inputs, Bias bias) const {
    std::vector<std::string> names;
    int rows = 0;
    for (const Child& child : children) {
        names.emplace_back(child.name);
        rows += child.rows;
    }
    const Module joined = (*this)[join(names, "+")];
    if (!joined.exists()) {
        for (const Child& child : children) child.result = (*this)[child.name].projection(child.rows, inputs, bias);
        return;
    }
    const Projection whole = joined.projection(rows, inputs, bias);
    int first = 0;
    for (const Child& child : children) {
        child.result = select_part(whole, child.name, {{first, child.rows}});
        first += child.rows;
    }
}

std::vector<Mlp> Module::experts(const ExpertShape& shape) const {
    std::vector<Mlp> experts = dialect_->experts(path_, shape);
    for (Mlp& expert : experts)
        for (Projection* part : {&expert.gate, &expert.up, &expert.down})
            part->weight = quantized(part->weight, quantize_);
    return experts;
}

Norm Module::norm(int size, Gain gain) const { return {dialect_->gain(path_, size, gain), config().norm_eps()}; }

}  // namespace kerf
