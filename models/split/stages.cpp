#include "models/split/stages.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/setting.h"
#include "ggml/multi/link.h"
#include "ggml/multi/mailbox.h"
#include "models/plan/weight_bytes.h"
#include "models/split/shards.h"

namespace kerf {
namespace {

// Null if the layer has none. It is const if the layer is.
auto* mixture_of(auto& layer) {
    decltype(std::get_if<Mixture>(&*layer.feed_forward[0].block)) mixture = nullptr;
    for (auto& branch : layer.feed_forward)
        if (branch.block && !mixture) mixture = std::get_if<Mixture>(&*branch.block);
    return mixture;
}

// Leaves the routed experts of up to `wanted` layers to the stage's mailbox. Returns how many layers that were.
int mail_experts(Decoder& decoder, int wanted, const Partition& partition, Split::Stage& stage) {
    Split::Part server{.device = partition.expert_device};
    int count = 0;
    for (Layer& layer : decoder.layers) {
        Mixture* mixture = mixture_of(layer);
        if (!mixture || count == wanted) continue;
        if (!stage.mailbox)
            stage.mailbox =
                std::make_shared<Mailbox>(decoder.width, mixture->chosen, partition.thresholds.mailed_tokens);
        mixture->ticket = {stage.mailbox, static_cast<uint32_t>(++count)};
        serve_experts(server.graph, mixture->ticket, mixture->routed, mixture->chosen, mixture->gating);
    }
    if (count) stage.experts = std::move(server);
    return count;
}

// The layers before `first` whose keys and values are shared by those from `first` to `end`.
std::set<int> earlier_sources(const Decoder& whole, int first, int end) {
    std::set<int> sources;
    for (int index = first; index < end; ++index) {
        const auto* attention = std::get_if<Attention>(&whole.layers[index].mixer.block.value());
        const int source = attention ? attention->source.value_or(index) : index;
        if (source < first) sources.insert(source);
    }
    return sources;
}

bool shares_a_window(const Layer& layer) {
    const auto* attention = std::get_if<Attention>(&layer.mixer.block.value());
    return attention && attention->source && attention->shape.window > 0;
}

// Calls visit(a value, its width) for all that a stage which ends before layer `next` hands on to the next stage.
template <class Visit>
void for_each_handed(const Decoder& whole, int next, Tensor& x, Carried& carried, Visit visit) {
    const auto layers = static_cast<int>(whole.layers.size());
    visit(x, whole.residual_width());
    if (whole.per_layer_embedding && next < layers)
        visit(carried.per_layer_inputs, whole.per_layer_embedding->table->inputs());
    for (const int source : earlier_sources(whole, next, layers)) visit(carried.residuals[source], whole.width);
}

// The model's last layers and all that follows them. Returns the values that SplitModel names, in its order.
std::vector<ValueId> build_to_outputs(const Decoder& decoder, const BuiltInDrafter* head, Tensor x, Carried& carried) {
    const auto* mtp = std::get_if<DraftHead>(head);
    const auto* blocks = std::get_if<BlockDrafter>(head);
    if (blocks && blocks->taps.begin()->first < decoder.first_layer)
        throw Error(
            Status::unsupported,
            "a DFlash drafter needs layer {} and those after it on the same devices; use {}, or another drafter",
            blocks->taps.begin()->first, setting(Setting::split_mode, "tensor"));
    Tensor features;
    x = decoder.apply_layers(x, carried, [&](int layer, Tensor result) {
        if (blocks) blocks->tap(layer, result, features);
    });
    const Tensor hidden = mtp ? normalized(x, decoder.norm) : Tensor{};
    std::vector<StateId> caches;
    if (head) caches = mtp ? mtp->remember(hidden) : blocks->remember(features);
    const Tensor logits = output(decoder.logits(x)), sampled = output(sample(logits));
    if (!head) return {logits.id, sampled.id};
    const Guesses guesses = mtp ? mtp->guess(hidden, sampled, caches) : blocks->guess(sampled, caches);
    return {logits.id, sampled.id, output(guesses.tokens).id, output(guesses.logits).id};
}

Split::Part build_part(const Decoder& shard, const Decoder& whole, const BuiltInDrafter* head, int device,
                       const SplitModel& model) {
    Split::Part part{.device = device};
    Tensor x;
    Carried carried;
    if (shard.embedding) {
        x = shard.embed_tokens(part.graph, carried);
    } else {
        for_each_handed(whole, shard.first_layer, x, carried, [&](Tensor& value, int width) {
            value = input(part.graph, width);
            part.in.push_back(value.id);
        });
    }
    if (!shard.head.weight) {
        x = shard.apply_layers(x, carried);
        if (shard.rank.index == 0)
            for_each_handed(whole, shard.first_layer + static_cast<int>(shard.layers.size()), x, carried,
                            [&](Tensor value, int /*width*/) { part.out.push_back(output(value).id); });
    } else if (shard.rank.index == 0) {
        const ValueId of_whole[] = {model.logits, model.sampled, model.guesses, model.head_logits};
        for (const ValueId own : build_to_outputs(shard, head, x, carried))
            part.ports.push_back({of_whole[part.ports.size()], own});
    } else {
        shard.logits(shard.apply_layers(x, carried));
    }
    return part;
}

void build_ranks(const Decoder& decoder, const Decoder& whole, const BuiltInDrafter* head,
                 const Partition::Stage& described, int overlap_tokens, const SplitModel& model, Split::Stage& stage) {
    if (described.devices.size() == 1)
        return stage.ranks.push_back(build_part(decoder, whole, head, described.devices[0], model));
    std::vector<Device> devices;
    devices.reserve(described.devices.size());
    for (const int device : described.devices) devices.push_back(model.split.devices[device]);
    stage.link = std::make_shared<Link>(std::move(devices), overlap_tokens);
    for (Decoder& shard : cut_decoder(decoder, described.shares)) {
        shard.rank = {stage.link, static_cast<int>(stage.ranks.size())};
        stage.ranks.push_back(build_part(shard, whole, head, described.devices[shard.rank.index], model));
    }
}

// Everything that decides which heads of which layers a device has.
std::string describe_cut(const Partition& partition) {
    std::vector<std::string> stages;
    for (const Partition::Stage& stage : partition.stages) {
        stages.push_back(text("{} layers in shares of", stage.layers));
        for (const double share : stage.shares) stages.back() += text(" {}", share);
    }
    return join(stages, ", ");
}

}  // namespace

ModelSizes sizes_of(const Decoder& decoder) {
    ModelSizes sizes{bytes_of(*decoder.embedding), bytes_of(*decoder.head.weight),
                     decoder.embedding == decoder.head.weight};
    if (decoder.per_layer_embedding) sizes.embedding += bytes_of(*decoder.per_layer_embedding->projection.weight);
    for (const Layer& layer : decoder.layers) {
        const Mixture* mixture = mixture_of(layer);
        const double routed = mixture ? bytes_of(mixture->routed) : 0;
        sizes.layers.push_back({bytes_of(layer) - routed, routed});
    }
    return sizes;
}

SplitModel split_decoder(const Decoder& whole, const BuiltInDrafter* head, const Partition& partition) {
    SplitModel model{{.devices = partition.devices, .cut = describe_cut(partition)}};
    Carried carried;
    std::vector<ValueId> outputs =
        build_to_outputs(whole, head, whole.embed_tokens(model.split.whole, carried), carried);
    outputs.resize(4, kNoValue);
    std::tie(model.logits, model.sampled, model.guesses, model.head_logits) =
        std::tie(outputs[0], outputs[1], outputs[2], outputs[3]);

    // Each piece of a step would fetch the experts in RAM again.
    const bool may_cut_steps = partition.expert_layers == 0;
    const auto with_layers = std::ranges::count_if(partition.stages, &Partition::Stage::layers);
    if (may_cut_steps && with_layers > 1) model.split.pipeline_tokens = partition.thresholds.pipeline_tokens;
    // Halves take turns layer by layer. A shared ring gets the first half's keys only from the last layer that uses it,
    // which is too late for the second half.
    const bool may_overlap =
        may_cut_steps && partition.stages.size() == 1 && std::ranges::none_of(whole.layers, shares_a_window);
    const int overlap_tokens = may_overlap ? partition.thresholds.overlap_tokens : INT32_MAX;

    auto next_layer = whole.layers.begin();
    int to_mail = partition.expert_layers;
    for (const Partition::Stage& described : partition.stages) {
        KERF_ASSERT(described.layers >= 0 && described.layers <= whole.layers.end() - next_layer);
        KERF_ASSERT(!described.devices.empty() && described.devices.size() == described.shares.size());
        Decoder decoder = whole.frame();
        decoder.first_layer = static_cast<int>(next_layer - whole.layers.begin());
        decoder.layers.assign(next_layer, next_layer + described.layers);
        next_layer += described.layers;
        for (const int source : earlier_sources(whole, decoder.first_layer, decoder.first_layer + described.layers))
            decoder.borrowed[source] = whole.layers[source].mixer;
        if (&described == &partition.stages.front()) {
            decoder.embedding = whole.embedding;
            decoder.embedding_updates = whole.embedding_updates;
            decoder.per_layer_embedding = whole.per_layer_embedding;
        }
        if (&described == &partition.stages.back()) decoder.head = whole.head;

        Split::Stage stage;
        to_mail -= mail_experts(decoder, to_mail, partition, stage);
        build_ranks(decoder, whole, head, described, overlap_tokens, model, stage);
        model.split.stages.push_back(std::move(stage));
    }
    KERF_ASSERT(next_layer == whole.layers.end() && to_mail == 0);
    return model;
}

}  // namespace kerf
