#include "models/module.h"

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

Projection Module::projection(int rows, int inputs, Bias bias) const {
    Projection projection = dialect_->projection(path_, rows, inputs, bias);
    projection.weight = quantized(projection.weight, quantize_);
    return projection;
}

std::vector<Mlp> Module::experts(const ExpertShape& shape) const {
    std::vector<Mlp> experts = dialect_->experts(path_, shape);
    for (Mlp& expert : experts)
        for (Projection* part : {&expert.gate, &expert.up, &expert.down})
            part->weight = quantized(part->weight, quantize_);
    return experts;
}

Norm Module::norm(int size, Gain gain) const {
    return {dialect_->gain(path_, size, gain), static_cast<float>(config().positive("rms_norm_eps"))};
}

}  // namespace kerf
