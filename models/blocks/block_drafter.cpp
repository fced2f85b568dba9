#include "models/blocks/block_drafter.h"

#include <algorithm>

#include "ggml/graph/step.h"
#include "ggml/weights/columns.h"
#include "models/blocks/rotary.h"

namespace kerf {
namespace {

constexpr int kMostTaps = 16;

// x + block(norm(x)), with a convolution on either side of the block if it has one.
template <class Block, class... More>
Tensor add_sublayer(const BlockDrafter::Sublayer<Block>& sublayer, Tensor x, More... more) {
    const Tensor normed = rms_norm(x, sublayer.norm);
    if (!sublayer.convolution) return x + sublayer.block(normed, more...);
    const ConstantPtr& base = sublayer.convolution->base;
    const Tensor gates = linear(normed, sublayer.convolution->gates);
    return x + block_conv(sublayer.block(block_conv(normed, gates, base, 0), more...), gates, base, 1);
}

std::optional<BlockDrafter::Convolution> read_convolution(const Module& module) {
    if (!module["kernel_projection"].exists()) return {};
    const Config& config = module.config();
    const int width = config.width(), taps = config.size("conv_kernel_size", kMostTaps);
    const int group = config.size("conv_group_size", width);
    config.require_multiple("hidden_size", width, "conv_group_size", group);
    return {{.base = module["base_kernel"].floats({2, taps, width}),
             .gates = module["kernel_projection"].as_stored().projection(2 * taps * width / group, width)}};
}

BlockDrafter::Layer read_layer(const Module& module, const Attention::Options& options) {
    const Config& config = module.config();
    BlockDrafter::Layer layer;
    layer.attention.norm = module["input_layernorm"].norm(config.width(), Gain::plain);
    layer.attention.block = Attention::read(module["self_attn"], options);
    layer.attention.block.shape.sees_run = !config.flag("is_causal", options.window > 0);
    layer.attention.convolution = read_convolution(module["attention_conv"]);
    layer.mlp.norm = module["post_attention_layernorm"].norm(config.width(), Gain::plain);
    layer.mlp.block = GatedMlp::read(module["mlp"], config.size("intermediate_size", kMaxWidth));
    layer.mlp.convolution = read_convolution(module["mlp_conv"]);
    return layer;
}

std::map<int, Projection> read_taps(const Module& drafter, int model_layers) {
    const Config& config = drafter.config();
    const std::string where = config.where("target_layer_ids");
    const Json::Array& listed = config["target_layer_ids"].array(where);
    if (listed.empty() || std::ssize(listed) > model_layers)
        throw Error(Status::bad_file, "{} must list from 1 to {} layers", where, model_layers);
    const int width = config.width();
    const WeightPtr fc = drafter["fc"].projection(width, width * static_cast<int>(listed.size())).weight;
    std::map<int, Projection> taps;
    for (const Json& entry : listed) {
        const int64_t layer = entry.integer(where);
        if (layer < 0 || layer >= model_layers || taps.contains(static_cast<int>(layer)))
            throw Error(Status::bad_file, "{} has {}, but must list each of the layers 0 to {} at most once", where,
                        layer, model_layers - 1);
        const RowRange inputs{static_cast<int>(taps.size()) * width, width};
        taps[static_cast<int>(layer)] = {select_columns(text("{}[{}]", fc->name(), layer), fc, {inputs})};
    }
    return taps;
}

void read_selector(const Module& module, int vocabulary, BlockDrafter& drafter) {
    const Config& config = module.config();
    const int rank = config.size("selector_rank", kMaxWidth);
    const auto codebook = [&](const char* name) { return module[name].projection(vocabulary, rank).weight; };
    drafter.selector_queries = module["hidden_projection"].as_stored().projection(rank, config.width());
    drafter.selector = {.predecessors = codebook("predecessor_codebook"),
                        .successors = codebook("successor_codebook"),
                        .candidates = config.size("selector_top_k", kMostCandidates)};
    drafter.logit_scale = static_cast<float>(config.positive("output_multiplier", 1));
    if (const Json& cap = config["final_logit_softcapping"]; !cap.is_null())
        drafter.logit_cap = static_cast<float>(cap.number(config.where("final_logit_softcapping")));
}

}  // namespace

void BlockDrafter::tap(int layer, Tensor x, Tensor& features) const {
    if (!taps.contains(layer)) return;
    const Tensor part = linear(x, taps.at(layer));
    features = features.graph ? features + part : part;
}

std::vector<StateId> BlockDrafter::remember(Tensor features) const {
    const Tensor context = rms_norm(features, hidden_norm);
    std::vector<StateId> caches;
    caches.reserve(layers.size());
    for (const Layer& layer : layers) caches.push_back(layer.attention.block.remember(context)[0]);
    return caches;
}

Guesses BlockDrafter::guess(Tensor sampled, const std::vector<StateId>& caches) const {
    begin_block(sampled, mask_token);
    Tensor x = embed(*sampled.graph, embedding);  // [runs * (1 + guesses), width]
    if (embedding_scale != 1) x = pointwise(x, {Curve::times, embedding_scale});
    for (size_t index = 0; index < layers.size(); ++index)
        x = add_sublayer(layers[index].mlp,
                         add_sublayer(layers[index].attention, x, std::span(caches).subspan(index, 1)));
    x = rms_norm(select_outputs(x), norm);
    Tensor logits = linear(x, head);
    if (!selector) return {.logits = logits, .tokens = end_block(logits)};
    const Tensor queries = linear(x, selector_queries);
    if (logit_scale != 1) logits = pointwise(logits, {Curve::times, logit_scale});
    if (logit_cap > 0) logits = pointwise(logits, {Curve::soft_cap, logit_cap});
    return {.logits = logits, .tokens = end_block(logits, queries, *selector)};
}

BlockDrafter BlockDrafter::read(const Module& drafter, const Decoder& model) {
    const Config& config = drafter.config();
    const std::vector<bool> windowed = config.layers_of_type("sliding_attention");
    const Bias bias{config.flag("attention_bias", false)};
    Attention::Options options{
        .rotary = read_rotary(drafter), .qkv_bias = bias, .output_bias = bias, .head_norm = Gain::plain};

    BlockDrafter read;
    read.embedding = model.embedding;
    read.embedding_scale = static_cast<float>(config.positive("input_embedding_scale", 1));
    read.mask_token = config.size("mask_token_id", model.vocabulary - 1);
    read.block_size = config.size("block_size", kMaxPositions, 16);
    read.taps = read_taps(drafter, static_cast<int>(model.layers.size()));
    read.hidden_norm = drafter["hidden_norm"].norm(model.width, Gain::plain);
    for (int index = 0; index < config.layers(); ++index) {
        options.window = !windowed.empty() && windowed[index] ? config.size("sliding_window", kMaxPositions) : 0;
        read.layers.push_back(read_layer(drafter.layer(index), options));
    }
    read.norm = drafter["norm"].norm(model.width, Gain::plain);
    read.head = {model.head.weight, model.head.bias};
    if (drafter["embed_tokens"].exists())
        read.embedding = drafter["embed_tokens"].as_stored().projection(model.vocabulary, model.width).weight;
    if (drafter["lm_head"].exists()) read.head = drafter["lm_head"].projection(model.vocabulary, model.width);
    if (const Module module = drafter["candidate_selector"]; module["hidden_projection"].exists())
        read_selector(module, model.vocabulary, read);
    return read;
}

}  // namespace kerf
