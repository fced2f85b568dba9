// How one container spells a model. Above this interface every checkpoint looks like a text-only transformers one:
// "embed_tokens", "layers.0.self_attn.q_proj", "norm", "lm_head".
#pragma once

#include "models/config.h"
#include "models/model.h"

namespace kerf {

enum class Bias : bool { no, yes };

// What transformers multiplies by: a norm's weight, or 1 plus it.
enum class Gain : bool { plain, zero_centred };

struct ExpertShape {
    int count = 0, width = 0, hidden = 0;
    // How transformers fuses them: [gate rows; up rows] without biases, or, as GPT-OSS, with gate and up rows
    // alternating, biases, and float matrices transposed.
    enum Fusion : bool { halves, alternating } fusion = halves;
};

class Dialect {
public:
    Dialect(const Dialect&) = delete;
    Dialect& operator=(const Dialect&) = delete;
    virtual ~Dialect() = default;

    const Config& config() const { return config_; }

    virtual bool has(const std::string& module) const = 0;
    virtual Projection projection(const std::string& module, int rows, int inputs, Bias bias) = 0;
    virtual ConstantPtr floats(const std::string& tensor, const std::vector<int64_t>& shape) = 0;
    virtual std::vector<Mlp> experts(const std::string& module, const ExpertShape& shape) = 0;

    // The shards of an n-gram table, in order, and one of its lists of constants.
    virtual std::vector<WeightPtr> table(const std::string& module, int width) = 0;
    virtual std::vector<int64_t> integers(const std::string& tensor, int count) = 0;

    // A factor for each expert's output. Null if the experts' weights come with it.
    virtual ConstantPtr expert_scales(const std::string& tensor, int count) { return floats(tensor, {count}); }

    // What the norm multiplies by.
    virtual ConstantPtr gain(const std::string& module, int size, Gain gain) = 0;

    // -exp(A_log) of a delta net, and the order of its value heads (see DeltaShape).
    virtual ConstantPtr decay(const std::string& module, int heads) = 0;
    virtual bool tiles_value_heads() const { return false; }

    // RoPE scaling that is stored as a divisor for each frequency, or null.
    virtual ConstantPtr frequency_divisors(int /*count*/) { return nullptr; }

    // What a tensor that the model does not use belongs to ("the vision tower"), or "" if nothing explains it.
    virtual std::string explain(const std::string& tensor) const = 0;

    // Whether any of the experts read so far were stored in the layout that --expert-rows is about.
    virtual bool needed_expert_rows() const { return false; }

    // For the plan.
    const std::vector<std::string>& notes() const { return notes_; }
    void note(std::string message) { notes_.push_back(std::move(message)); }

protected:
    explicit Dialect(Config config) : config_(std::move(config)) {}

    static constexpr const char* kDraftHead = "the multi-token prediction head";

private:
    Config config_;
    std::vector<std::string> notes_;
};

// Both keep a reference to the checkpoint. The weights that they return do not.
std::unique_ptr<Dialect> safetensors_dialect(Checkpoint& checkpoint, ExpertRows expert_rows);
std::unique_ptr<Dialect> gguf_dialect(Checkpoint& checkpoint);

}  // namespace kerf
