#include "models/model.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/setting.h"
#include "models/adapters/adapt.h"
#include "models/adapters/adapter.h"
#include "models/architectures.h"
#include "models/blocks/rotary.h"
#include "models/sidecars.h"
#include "models/split/stages.h"
#include "models/vision/tower.h"

namespace kerf {
namespace {

struct Architecture {
    const char* name;
    Decoder (*read)(const Module& model);
    enum Tower : uint8_t { none, supported, unsupported } tower = none;  // its vision tower
    DraftHead (*read_head)(const Module& model) = nullptr;
};

constexpr Architecture kArchitectures[] = {
    {"llama", read_llama},
    {"smollm3", read_smollm3},
    {"qwen2", read_qwen2},
    {"qwen3", read_qwen3},
    {"qwen3_moe", read_qwen3_moe},
    {"qwen3_next", read_qwen3_next, Architecture::none, read_qwen3_next_head},
    {"qwen3_5", read_qwen3_5, Architecture::supported, read_qwen3_5_head},
    {"qwen3_5_moe", read_qwen3_5_moe, Architecture::supported, read_qwen3_5_moe_head},
    {"qwen4", read_qwen4, Architecture::supported, read_qwen4_head},
    {"qwen4_moe", read_qwen4_moe, Architecture::supported, read_qwen4_moe_head},
    {"qwen4_exp", read_qwen4_moe, Architecture::supported, read_qwen4_moe_head},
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

// Its config names no model, so it is the sizes that tell. A GGUF file does not count the model's layers.
BlockDrafter read_block_drafter(const Checkpoint& file, const Module& drafter, const Decoder& decoder) {
    const Config& config = drafter.config();
    const auto kind = [](size_t layers, int width, int vocabulary) {
        return text("{} layers of width {} and {} tokens", layers, width, vocabulary);
    };
    const std::string own = kind(decoder.layers.size(), decoder.width, decoder.vocabulary);
    const std::string owner = kind(config.size("num_target_layers", kMaxLayers, decoder.layers.size()), config.width(),
                                   config.size("vocab_size", kMaxVocabulary, decoder.vocabulary));
    if (owner != own)
        throw Error(Status::invalid_argument, "{} drafts for a model with {}, and this one has {}",
                    file.path().string(), owner, own);
    if (decoder.streams)
        throw Error(Status::unsupported,
                    "{}: a DFlash drafter cannot read a residual of several streams; use the model's MTP head",
                    file.path().string());
    BlockDrafter read = BlockDrafter::read(drafter, decoder);
    account_for_unused(file, drafter.dialect(), "DFlash");
    return read;
}

BuiltInDrafter read_sidecar(Checkpoint& file, const Architecture& architecture, const Decoder& decoder,
                            const ModelOptions& options) {
    const std::unique_ptr<Dialect> dialect = dialect_of(file, options);
    const Module root(*dialect, options.quantize);
    if (BlockDrafter::exists(root)) return read_block_drafter(file, root, decoder);
    const Config& config = dialect->config();
    const auto kind = [](const Architecture& of, int width, int vocabulary) {
        return text("a {} model of width {} with {} tokens", of.name, width, vocabulary);
    };
    const std::string own = kind(architecture, decoder.width, decoder.vocabulary);
    const std::string owner = kind(architecture_of(config), config.width(), config.size("vocab_size", kMaxVocabulary));
    if (owner != own)
        throw Error(Status::invalid_argument, "{} has the MTP head of {}, and this is {}", file.path().string(), owner,
                    own);
    return architecture.read_head(root);
}

// A head that is missing or unusable only costs speed, so it is no error unless the user has named its file.
std::optional<BuiltInDrafter> describe_draft_head(const Checkpoint& checkpoint, const Architecture& architecture,
                                                  const Decoder& decoder, const ModelOptions& options, Dialect& dialect,
                                                  ModelInfo& info) {
    if (options.draft_head) return read_sidecar(*options.draft_head, architecture, decoder, options);
    if (!architecture.read_head) {
        info.no_draft_head = text("a {} model has none", architecture.name);
        return {};
    }
    const Module model(dialect, options.quantize);
    const bool is_inside = DraftHead::exists(model);
    const auto declares = [&](const char* key) {
        return dialect.config().has(key) && dialect.config()[key] != Json(0);
    };
    bool expected = declares("mtp_num_hidden_layers") || declares("nextn_predict_layers");
    std::string reason = expected ? "the config declares one, but the files lack it" : "the files have none";
    for (const std::filesystem::path& path : is_inside ? std::set{checkpoint.path()} : sidecars_beside(checkpoint)) {
        try {
            if (is_inside) return architecture.read_head(model);
            BuiltInDrafter head = read_sidecar(*Checkpoint::open(path), architecture, decoder, options);
            dialect.note(text("the MTP head is {}", path.string()));
            return head;
        } catch (const Error& error) {
            reason = error.what();
            expected = true;
        }
    }
    if (expected) dialect.note("there is no MTP head to draft with: " + reason);
    info.no_draft_head = reason;
    return {};
}

// Returns why the model can take no images with them, or "".
std::string apply_adapters(Decoder& decoder, const Architecture& architecture, const ModelOptions& options,
                           Dialect& dialect) {
    std::string no_vision;
    for (const ScaledAdapter& scaled : options.adapters) {
        if (std::string reason = adapt(decoder, architecture.name, scaled); !reason.empty())
            no_vision = std::move(reason);
        dialect.note(text("the adapter {} is applied at a scale of {}", scaled.adapter->path.string(), scaled.scale));
    }
    return no_vision;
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
    DecoderModel(Decoder decoder, std::optional<BuiltInDrafter> head, ModelInfo info)
        : decoder_(std::move(decoder)), head_(std::move(head)), info_(std::move(info)) {
        if (!head_) return;
        if (auto* mtp = std::get_if<DraftHead>(&*head_)) {
            if (!mtp->embedding) mtp->embedding = decoder_.embedding;
            if (!mtp->head.weight) mtp->head = {decoder_.head.weight, decoder_.head.bias};
        } else {
            info_.draft_block = std::clamp(std::get<BlockDrafter>(*head_).block_size - 1, 1, kMostAhead);
        }
    }

    const ModelInfo& info() const override { return info_; }
    Tensor build(Graph& graph) const override { return decoder_(graph); }
    SplitModel split(const Partition& partition) const override {
        KERF_ASSERT(head_ || !partition.draft_head);
        return split_decoder(decoder_, partition.draft_head ? &*head_ : nullptr, partition);
    }

private:
    Decoder decoder_;
    std::optional<BuiltInDrafter> head_;
    ModelInfo info_;
};

}  // namespace

std::filesystem::path ModelInfo::mmproj() const { return vision ? vision->mmproj : ""; }

bool Model::is_draft_head(Checkpoint& checkpoint) {
    const std::unique_ptr<Dialect> dialect = dialect_of(checkpoint, {});
    const Module model(*dialect, Quantize::none);
    if (BlockDrafter::exists(model)) return true;
    return architecture_of(dialect->config()).read_head && DraftHead::exists(model) &&
           !model.layer(0)["input_layernorm"].exists() && !model.layer(0)["attn_hyper_connection.hc_norm"].exists();
}

std::unique_ptr<Model> Model::describe(Checkpoint& checkpoint, const ModelOptions& options) {
    const std::unique_ptr<Dialect> dialect = dialect_of(checkpoint, options);
    if (BlockDrafter::exists(Module(*dialect, Quantize::none)))
        throw Error(Status::invalid_argument, "{} is a DFlash drafter; give it as {} with the model that it drafts for",
                    checkpoint.path().string(), setting(Setting::draft));
    const Architecture& architecture = architecture_of(dialect->config());
    std::optional<Pooling> pooling = Pooling::read(checkpoint);
    Decoder decoder = architecture.read(Module(*dialect, options.quantize));
    decoder.gives_states = pooling.has_value();
    if (!checkpoint.has_data())
        dialect->note("only the headers were read, so what the config says of the weights has not been checked");
    if (options.expert_rows != ExpertRows::detect && !dialect->needed_expert_rows())
        dialect->note(setting(Setting::expert_rows) + " has no effect: this checkpoint's layout leaves no doubt");

    if (options.quantize != Quantize::none)
        note_vain_quantization(sizes_of(architecture.read(Module(*dialect_of(checkpoint, options), Quantize::none))),
                               sizes_of(decoder), *dialect);
    const std::string images_barred = apply_adapters(decoder, architecture, options, *dialect);
    const ModelSizes sizes = sizes_of(decoder);
    const auto is_sparse = [](const ModelSizes::Layer& layer) { return layer.routed_experts > 0; };
    ModelInfo info{.architecture = architecture.name,
                   .vocabulary = decoder.vocabulary,
                   .max_context = context_limit(dialect->config()),
                   .has_experts = std::ranges::any_of(sizes.layers, is_sparse),
                   .sizes = sizes,
                   .notes = checkpoint.notes(),
                   .pooling = std::move(pooling),
                   .width = decoder.width};
    describe_vision(checkpoint, architecture, options, *dialect, info);
    if (info.vision && !images_barred.empty()) {
        info.vision = nullptr;
        info.no_vision = images_barred;
        dialect->note(images_barred);
    }
    std::optional<BuiltInDrafter> head =
        describe_draft_head(checkpoint, architecture, decoder, options, *dialect, info);
    account_for_unused(checkpoint, *dialect, architecture.name);
    info.notes.insert(info.notes.end(), dialect->notes().begin(), dialect->notes().end());
    return std::make_unique<DecoderModel>(std::move(decoder), std::move(head), std::move(info));
}

}  // namespace kerf
