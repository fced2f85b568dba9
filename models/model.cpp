#include "models/model.h"

#include <algorithm>
#include <map>

#include "base/setting.h"
#include "models/architectures.h"
#include "models/blocks/rotary.h"
#include "models/split/stages.h"
#include "models/vision/tower.h"

namespace kerf {
namespace {

struct Architecture {
    const char* name;
    Decoder (*read)(const Module& model);
    enum Tower : uint8_t { none, supported, unsupported } tower = none;  // its vision tower
};

constexpr Architecture kArchitectures[] = {
    {"llama", read_llama},
    {"smollm3", read_smollm3},
    {"qwen2", read_qwen2},
    {"qwen3", read_qwen3},
    {"qwen3_moe", read_qwen3_moe},
    {"qwen3_next", read_qwen3_next},
    {"qwen3_5", read_qwen3_5, Architecture::supported},
    {"qwen3_5_moe", read_qwen3_5_moe, Architecture::supported},
    {"gpt_oss", read_gpt_oss},
    {"gemma4", read_gemma4, Architecture::unsupported},
};

const Architecture& architecture_of(const Config& config) {
    std::vector<std::string> names;
    for (const Architecture& architecture : kArchitectures) names.emplace_back(architecture.name);
    return kArchitectures[std::find(names.begin(), names.end(), config.choice("model_type", names)) - names.begin()];
}

// A tensor that nothing explains may be a part of the model that would otherwise be left out in silence.
void account_for_unused(const Checkpoint& checkpoint, Dialect& dialect, const char* architecture) {
    std::map<std::string, std::vector<std::string>> by_owner;
    for (std::string& tensor : checkpoint.unused()) {
        std::vector<std::string>& group = by_owner[dialect.explain(tensor)];
        group.push_back(std::move(tensor));
    }
    for (const auto& [owner, tensors] : by_owner) {
        const std::string others = tensors.size() > 1 ? text(" and {} more", tensors.size() - 1) : "";
        if (owner.empty())
            throw Error(Status::bad_file,
                        "{}: a {} model of this config has no place for the tensor {:.200}{}; check that the config "
                        "belongs to these weights",
                        checkpoint.path().string(), architecture, tensors[0], others);
        dialect.note(text("not loaded: {} ({:.200}{})", owner, tensors[0], others));
    }
}

// A tower that is missing or unusable does not keep a model from reading text, unless the user has named its file.
void describe_vision(Checkpoint& checkpoint, const Architecture& architecture, const ModelOptions& options,
                     Dialect& dialect, ModelInfo& info) {
    try {
        if (architecture.tower == Architecture::unsupported)
            throw Error(Status::unsupported, "kerf runs {} on text alone; use a Qwen3.5 or 3.6", architecture.name);
        if (architecture.tower == Architecture::none)
            throw Error(Status::unsupported, "a {} model has no vision tower; use a Qwen3.5 or 3.6", architecture.name);
        info.vision =
            std::make_shared<VisionTower>(VisionTower::read(checkpoint, options.mmproj, dialect.config().width()));
        if (!info.vision->mmproj.empty()) dialect.note(text("the vision tower is {}", info.mmproj().string()));
    } catch (const Error& error) {
        if (!options.mmproj.empty()) throw;
        info.no_vision = error.what();
    }
}

std::unique_ptr<Dialect> dialect_of(Checkpoint& checkpoint, const ModelOptions& options) {
    return checkpoint.container() == Checkpoint::Container::gguf ? gguf_dialect(checkpoint)
                                                                 : safetensors_dialect(checkpoint, options.expert_rows);
}

double bytes_beside_embedding(const ModelSizes& sizes) {
    double bytes = sizes.head;
    for (const ModelSizes::Layer& layer : sizes.layers) bytes += layer.rest + layer.routed_experts;
    return bytes;
}

// Quantizing about halves a 16-bit weight at the least, and leaves one that is quantized already as it is.
void note_vain_quantization(const ModelSizes& stored, const ModelSizes& quantized, Dialect& dialect) {
    constexpr double kLeastSaving = 0.1;
    const double before = bytes_beside_embedding(stored), saved = before - bytes_beside_embedding(quantized);
    if (saved <= 0) {
        dialect.note(setting(Setting::quantize) + " has no effect: this checkpoint is quantized already");
    } else if (saved < kLeastSaving * before) {
        dialect.note(text("{} saves only {}: most of this checkpoint is quantized already", setting(Setting::quantize),
                          bytes_text(static_cast<uint64_t>(saved))));
    }
}

class DecoderModel : public Model {
public:
    DecoderModel(Decoder decoder, ModelInfo info) : decoder_(std::move(decoder)), info_(std::move(info)) {}

    const ModelInfo& info() const override { return info_; }
    Tensor build(Graph& graph) const override { return decoder_(graph); }
    SplitModel split(const Partition& partition) const override { return split_decoder(decoder_, partition); }

private:
    Decoder decoder_;
    ModelInfo info_;
};

}  // namespace

std::filesystem::path ModelInfo::mmproj() const { return vision ? vision->mmproj : ""; }

std::unique_ptr<Model> Model::describe(Checkpoint& checkpoint, const ModelOptions& options) {
    const std::unique_ptr<Dialect> dialect = dialect_of(checkpoint, options);
    const Architecture& architecture = architecture_of(dialect->config());
    Decoder decoder = architecture.read(Module(*dialect, options.quantize));
    if (!checkpoint.has_data())
        dialect->note("only the headers were read, so what the config says of the weights has not been checked");
    if (options.expert_rows != ExpertRows::detect && !dialect->needed_expert_rows())
        dialect->note(setting(Setting::expert_rows) + " has no effect: this checkpoint's layout leaves no doubt");

    const ModelSizes sizes = sizes_of(decoder);
    if (options.quantize != Quantize::none)
        note_vain_quantization(sizes_of(architecture.read(Module(*dialect_of(checkpoint, options), Quantize::none))),
                               sizes, *dialect);
    const auto is_sparse = [](const ModelSizes::Layer& layer) { return layer.routed_experts > 0; };
    ModelInfo info{.architecture = architecture.name,
                   .vocabulary = decoder.vocabulary,
                   .max_context = context_limit(dialect->config()),
                   .has_experts = std::ranges::any_of(sizes.layers, is_sparse),
                   .sizes = sizes,
                   .notes = checkpoint.notes()};
    describe_vision(checkpoint, architecture, options, *dialect, info);
    account_for_unused(checkpoint, *dialect, architecture.name);
    info.notes.insert(info.notes.end(), dialect->notes().begin(), dialect->notes().end());
    return std::make_unique<DecoderModel>(std::move(decoder), std::move(info));
}

}  // namespace kerf
