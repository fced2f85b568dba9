// Files as llama.cpp's converter writes them. It renames every tensor, and changes some.
#include <charconv>

#include "models/dialects/experts.h"
#include "models/dialects/gguf_config.h"
#include "models/dialects/gguf_names.h"
#include "models/dialects/tensor_names.h"
#include "models/views.h"

namespace kerf {
namespace {

// Where Ollama's own converter departs from its names.
constexpr std::pair<std::string_view, std::string_view> kOllamaNames[] = {
    {"self_attn.o_proj", "attn_out"},
    {"self_attn.sinks", "attn_sinks"},
    {"linear_attn.dt_bias", "ssm_dt"},
};

// The last `value_rows` rows are values, which the converter leaves alone.
Projection with_halves_restored(const Projection& projection, int head_dim, int value_rows) {
    const int permuted_rows = projection.weight->rows() - value_rows;
    std::vector<RowRange> ranges = halves_of_heads(permuted_rows, head_dim);
    if (value_rows > 0) ranges.push_back({permuted_rows, value_rows});
    return select_part(projection, "", ranges);
}

class GgufDialect : public Dialect {
public:
    explicit GgufDialect(Checkpoint& checkpoint)
        : Dialect(gguf_config(checkpoint)),
          checkpoint_(checkpoint),
          type_(config()["model_type"].string("model_type")),
          layers_(config().layers()),
          draft_layers_(config().count("nextn_predict_layers", kMaxLayers, 0)),
          is_ollamas_gpt_oss_(checkpoint.config()["general.architecture"] == Json("gptoss")) {
        if (const std::vector<std::string> keys = unknown_gguf_keys(checkpoint); !keys.empty())
            note(abridged("not known, and so not used: " + join(keys, ", ")));
        if (type_ == "qwen4_exp" && !config().has("indexer_compress_ratio"))
            note(
                "the file gives no size for the indexer's blocks, as some converters leave it out: it is taken to be "
                "4");
    }

    bool has(const std::string& module) const override { return checkpoint_.has_matrix(stored(module)); }

    Projection projection(const std::string& module, int rows, int inputs, Bias bias) override {
        const std::string name = stored(module);
        Projection result{checkpoint_.matrix(name, rows, inputs),
                          bias == Bias::yes ? checkpoint_.floats(name + ".bias", {rows}) : nullptr};
        const bool fused = name.ends_with(".attn_qkv");
        if (!gguf_interleaves_heads(type_) || !(fused || name.ends_with(".attn_q") || name.ends_with(".attn_k")))
            return result;
        const int head_dim = config().head_dim();
        return with_halves_restored(result, head_dim, fused ? (rows - config().heads() * head_dim) / 2 : 0);
    }

    ConstantPtr floats(const std::string& tensor, const std::vector<int64_t>& shape) override {
        return checkpoint_.floats(stored(tensor), shape);
    }

    std::vector<WeightPtr> table(const std::string& /*module*/, int width) override {
        return {checkpoint_.table("per_layer_token_embd", width, "")};
    }

    // They are metadata, since the converter would take a tensor through floats.
    std::vector<int64_t> integers(const std::string& tensor, int count) override {
        const std::string key = tensor.substr(tensor.rfind('.') + 1), where = config().where(key);
        std::vector<int64_t> values;
        for (const Json& entry : config()[key].array(where)) values.push_back(entry.integer(where));
        if (std::ssize(values) != count)
            throw Error(Status::bad_file, "{} has {} entries, not {}", where, values.size(), count);
        return values;
    }

    // They are stored as the factors of the stack of down projections, which the checkpoint applies. They must be
    // there.
    ConstantPtr expert_scales(const std::string& tensor, int count) override {
        floats(tensor, {count});
        return nullptr;
    }

    // The converter has already added the 1, and taken -exp.
    ConstantPtr gain(const std::string& module, int size, Gain) override {
        return checkpoint_.floats(stored(module) + ".weight", {size});
    }
    ConstantPtr decay(const std::string& module, int heads) override { return floats(module + ".A_log", {heads}); }

    // The heads stay where the converter moved them: a block of a quantized output projection may span two.
    bool tiles_value_heads() const override {
        return config().flag("ssm.v_head_reordered", gguf_tiles_value_heads(type_));
    }

    ConstantPtr frequency_divisors(int count) override {
        const std::string name = "rope_freqs.weight";
        return checkpoint_.has(name) ? checkpoint_.floats(name, {count}) : nullptr;
    }

    std::vector<Mlp> experts(const std::string& module, const ExpertShape& shape) override {
        const auto stack = [&](const char* part, int rows, int inputs) {
            const std::string name = stored(module + part);
            const std::string bias = shape.fusion == ExpertShape::alternating ? name + ".bias" : "";
            return stacked_projections(checkpoint_, name, bias, shape.count, rows, inputs, false);
        };
        std::vector<Mlp> experts(shape.count);
        const std::vector<Projection> down = stack(".down_proj", shape.width, shape.hidden);
        if (checkpoint_.has_stack(stored(module + ".gate_up_proj"))) {
            const std::vector<Projection> gate_up = stack(".gate_up_proj", 2 * shape.hidden, shape.width);
            // llama.cpp's converter sorts the rows, and Ollama's leaves them as they were.
            const ExpertShape::Fusion fusion = is_ollamas_gpt_oss_ ? shape.fusion : ExpertShape::halves;
            for (int e = 0; e < shape.count; ++e) experts[e] = unfuse(gate_up[e], down[e], fusion);
        } else {
            const std::vector<Projection> gate = stack(".gate_proj", shape.hidden, shape.width);
            const std::vector<Projection> up = stack(".up_proj", shape.hidden, shape.width);
            for (int e = 0; e < shape.count; ++e) experts[e] = {gate[e], up[e], down[e]};
        }
        return experts;
    }

    std::string explain(const std::string& tensor) const override {
        // Ollama keeps these in the model's own file.
        if (tensor.starts_with("v.") || tensor.starts_with("mm.")) return kVisionTower;
        if (tensor.starts_with("a.")) return kAudioTower;
        if (tensor.starts_with("mtp.")) return kDraftHead;
        if (is_runtime_scale(tensor)) return kRuntimeScales;
        constexpr std::string_view kBlock = "blk.";
        int block = -1;
        if (tensor.starts_with(kBlock)) std::from_chars(&tensor[kBlock.size()], tensor.data() + tensor.size(), block);
        return block >= layers_ && block < layers_ + draft_layers_ ? kDraftHead : "";
    }

private:
    std::string stored(std::string_view name) const {
        constexpr std::string_view kLayer = "layers.", kHeadLayer = "mtp.layers.0.";
        std::string block;
        if (name.starts_with("mtp.")) {  // the draft head is the block after the model's last
            block = text("blk.{}.", layers_);
            if (name == "mtp.norm" && !checkpoint_.has(block + "nextn.shared_head_norm.weight")) return "output_norm";
            if (name.starts_with(kHeadLayer)) name.remove_prefix(kHeadLayer.size());
        } else if (name.starts_with(kLayer)) {
            const size_t end = name.find('.', kLayer.size()) + 1;
            block = text("blk.{}", name.substr(kLayer.size(), end - kLayer.size()));
            name.remove_prefix(end);
        }
        // The older architectures have another name for the same norm. Gemma has two norms there.
        if (name == "post_attention_layernorm" && type_ != "gemma4" && checkpoint_.has(block + "ffn_norm.weight"))
            return block + "ffn_norm";
        for (const auto& [transformers, gguf] : kOllamaNames)
            if (const std::string own = block + std::string(gguf);
                name == transformers && checkpoint_.has(name.ends_with("_proj") ? own + ".weight" : own))
                return own;
        return block + gguf_name(name);
    }

    Checkpoint& checkpoint_;
    std::string type_;
    int layers_, draft_layers_;
    bool is_ollamas_gpt_oss_;
};

}  // namespace

std::unique_ptr<Dialect> gguf_dialect(Checkpoint& checkpoint) { return std::make_unique<GgufDialect>(checkpoint); }

}  // namespace kerf
