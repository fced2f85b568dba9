// A place in a checkpoint's tree of modules, from which blocks read their weights.
#pragma once

#include "models/dialects/dialect.h"

namespace kerf {

// x itself if the norm is empty.
inline Tensor normalized(Tensor x, const Norm& norm) { return norm ? rms_norm(x, norm) : x; }

class Module {
public:
    // The root. `quantize` applies to projections and experts.
    Module(Dialect& dialect, Quantize quantize) : dialect_(&dialect), config_(&dialect.config()), quantize_(quantize) {}

    Module operator[](std::string_view child) const;
    Module layer(int index) const { return (*this)[text("layers.{}", index)]; }

    // The same place, for weights that --quantize leaves alone.
    Module as_stored() const;

    // The same place, for weights that --quantize gives at least 8 bits.
    Module sensitive() const;

    // The same place, for blocks that are to read these settings (Config::of_layer), which must outlive it.
    Module with(const Config& config) const;

    const Config& config() const { return *config_; }
    Dialect& dialect() const { return *dialect_; }

    bool exists() const { return dialect_->has(path_); }
    Projection projection(int rows, int inputs, Bias bias = Bias::no) const;

    // Children that share an input, which a container may have joined into one matrix, named "q_proj+k_proj+v_proj".
    struct Child {
        const char* name;
        int rows;
        Projection& result;
    };
    void read_siblings(std::initializer_list<Child> children, int inputs, Bias bias = Bias::no) const;

    std::vector<Mlp> experts(const ExpertShape& shape) const;
    Norm norm(int size, Gain gain) const;
    ConstantPtr floats(const std::vector<int64_t>& shape) const { return dialect_->floats(path_, shape); }
    ConstantPtr expert_scales(int count) const { return dialect_->expert_scales(path_, count); }
    std::vector<WeightPtr> table(int width) const { return dialect_->table(path_, width); }
    std::vector<int64_t> integers(int count) const { return dialect_->integers(path_, count); }
    ConstantPtr decay(int heads) const { return dialect_->decay(path_, heads); }

private:
    Dialect* dialect_;
    const Config* config_;
    Quantize quantize_;
    std::string path_;
};

}  // namespace kerf
