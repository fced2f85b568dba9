#include "models/split/shards.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/numeric.h"
#include "ggml/weights/columns.h"
#include "models/plan/weight_bytes.h"
#include "models/split/divider.h"
#include "models/views.h"

namespace kerf {
namespace {

using Ranges = std::vector<RowRange>;

template <class Block>
using Shards = std::vector<std::optional<Block>>;  // by rank; empty for an empty share

// The elements of a range of things that have `size` each, and that start at `offset`.
RowRange elements(RowRange things, int size, int offset = 0) {
    return {offset + things.first * size, things.count * size};
}

Ranges elements(Ranges things, int size, int offset = 0) {
    for (RowRange& range : things) range = elements(range, size, offset);
    return things;
}

int count_of(const Ranges& ranges) {
    return std::accumulate(ranges.begin(), ranges.end(), 0, [](int sum, RowRange range) { return sum + range.count; });
}

// All ranges here ascend, so those that add up to the whole are the whole.
Projection cut_outputs(const Projection& whole, const Ranges& rows) {
    return !whole.weight || count_of(rows) == whole.weight->rows() ? whole : select_part(whole, "", rows);
}

Projection cut_inputs(const Projection& whole, const Ranges& inputs, bool with_bias) {
    if (count_of(inputs) == whole.weight->inputs()) return whole;
    Projection part{.weight = select_columns(whole.weight->name(), whole.weight, inputs),
                    .bias = with_bias ? whole.bias : nullptr,
                    .updates = whole.updates};
    for (LowRank& update : part.updates) update.a = select_columns(update.a->name(), update.a, inputs);
    return part;
}

bool has_whole_blocks(const Weight& weight) { return weight.type().scales == Scales::two_level; }

// How many heads, each `inputs` wide in `output`, make whole blocks of it. One, if that would leave ranks without any.
int heads_per_unit(const Projection& output, int inputs, int heads, int ranks) {
    const int unit = has_whole_blocks(*output.weight) ? kSuperGroup / std::gcd(kSuperGroup, inputs) : 1;
    return heads >= unit * ranks ? unit : 1;
}

// Whole scale groups if that leaves a few for each rank; else the GPU's step of 64 columns, which needs no padding.
int hidden_unit(const Mlp& mlp, int ranks) {
    constexpr int kStep = 64;
    const Weight& down = *mlp.down.weight;
    if (has_whole_blocks(down)) return kSuperGroup;
    const int least = down.inputs() >= kStep * ranks ? kStep : kMinGroup;
    int unit = down.type().scales == Scales::none ? least : std::max(least, down.type().group);
    while (unit > least && down.inputs() < 2 * ranks * unit) unit /= 2;
    return unit;
}

// An MLP's hidden units may be taken in any order. Taking them as `down` stores them keeps act-order groups whole.
Ranges hidden_units(const Weight& down, RowRange range) {
    if (!down.reordered()) return {range};
    std::vector<int> order = down.order();
    std::erase(order, -1);
    const std::span<int> units = std::span(order).subspan(range.first, range.count);
    std::ranges::sort(units);
    Ranges runs;
    for (const int unit : units) {
        if (runs.empty() || runs.back().first + runs.back().count != unit) runs.push_back({unit, 0});
        ++runs.back().count;
    }
    return runs;
}

Mlp cut_mlp(const Mlp& whole, RowRange range) {
    const Ranges units = hidden_units(*whole.down.weight, range);
    return {cut_outputs(whole.gate, units), cut_outputs(whole.up, units),
            cut_inputs(whole.down, units, range.first == 0)};
}

// All but the keys and values.
Attention cut_queries(Attention block, RowRange heads) {
    const Ranges rows = {elements(heads, block.shape.head_dim)};
    block.shape.heads = heads.count;
    if (block.shape.sinks) block.shape.sinks = select_values(block.shape.sinks, {heads});
    block.q_proj = cut_outputs(block.q_proj, rows);
    if (block.gate_proj) block.gate_proj = cut_outputs(*block.gate_proj, rows);
    block.o_proj = cut_inputs(block.o_proj, rows, heads.first == 0);
    return block;
}

DeltaNet cut_delta_net(DeltaNet block, RowRange key_heads) {
    DeltaShape& shape = block.shape;
    const int group = shape.value_heads / shape.key_heads, keys = shape.key_heads * shape.key_dim;
    const Ranges value_heads = shape.tiled ? rows_in_each(group, shape.key_heads, key_heads.first, key_heads.count)
                                           : Ranges{elements(key_heads, group)};
    Ranges channels = elements(value_heads, shape.value_dim, 2 * keys);
    channels.insert(channels.begin(), {elements(key_heads, shape.key_dim), elements(key_heads, shape.key_dim, keys)});

    block.taps = select_values(block.taps, elements(channels, block.taps->size / block.qkv_proj.weight->rows()));
    block.qkv_proj = cut_outputs(block.qkv_proj, channels);
    block.z_proj = cut_outputs(block.z_proj, elements(value_heads, shape.value_dim));
    block.b_proj = cut_outputs(block.b_proj, value_heads);
    block.a_proj = cut_outputs(block.a_proj, value_heads);
    block.out_proj = cut_inputs(block.out_proj, elements(value_heads, shape.value_dim), key_heads.first == 0);
    shape.decay = select_values(shape.decay, value_heads);
    shape.time_bias = select_values(shape.time_bias, value_heads);
    shape.key_heads = key_heads.count;
    shape.value_heads = key_heads.count * group;
    return block;
}

// Calls cut(range) for each range that is not empty.
template <class Block, class Cut>
Shards<Block> cut_each(const Ranges& ranges, Cut cut) {
    Shards<Block> shards(ranges.size());
    for (size_t rank = 0; rank < ranges.size(); ++rank)
        if (ranges[rank].count) shards[rank] = cut(ranges[rank]);
    return shards;
}

// Attention over the whole context has a divider of its own, so that the cache comes out even too.
class Cutter {
public:
    explicit Cutter(const std::vector<double>& shares)
        : ranks_(static_cast<int>(shares.size())), cached_(shares), mixers_(shares), feed_forward_(shares) {}

    Shards<Mixer> operator()(const Attention& whole) {
        const AttentionShape& shape = whole.shape;
        const int group = shape.heads / shape.kv_heads;
        const Ranges heads = queries_of(whole);
        std::map<int, std::pair<Projection, Projection>> shared;  // by first KV head: ranks may have the same one
        return cut_each<Mixer>(heads, [&](RowRange own) {
            const RowRange kv_heads{own.first / group, std::max(own.count / group, 1)};
            const Ranges rows = {elements(kv_heads, shape.head_dim)};
            const auto entry =
                shared.try_emplace(kv_heads.first, cut_outputs(whole.k_proj, rows), cut_outputs(whole.v_proj, rows));
            Attention shard = cut_queries(whole, own);
            shard.shape.kv_heads = kv_heads.count;
            std::tie(shard.k_proj, shard.v_proj) = entry.first->second;
            return shard;
        });
    }

    Shards<Mixer> operator()(const DeltaNet& whole) {
        const DeltaShape& shape = whole.shape;
        const int run = shape.value_dim * (shape.tiled ? 1 : shape.value_heads / shape.key_heads);
        const int unit = heads_per_unit(whole.out_proj, run, shape.key_heads, ranks_);
        return cut_each<Mixer>(mixers_.divide(shape.key_heads, unit, bytes_of(whole)),
                               [&](RowRange heads) { return cut_delta_net(whole, heads); });
    }

    Shards<FeedForward> operator()(const GatedMlp& whole) {
        const Mlp& mlp = whole.mlp;
        return cut_each<FeedForward>(
            feed_forward_.divide(mlp.gate.weight->rows(), hidden_unit(mlp, ranks_), bytes_of(mlp)),
            [&](RowRange hidden) {
                return GatedMlp{cut_mlp(mlp, hidden), whole.gating};
            });
    }

    Shards<FeedForward> operator()(const Mixture& whole) {
        const int size = whole.routed[0].gate.weight->rows();
        Ranges hidden(ranks_), shared;
        if (whole.ticket) {
            hidden[0].count = size;
        } else {
            int unit = 1;
            for (const Mlp& expert : whole.routed) unit = std::max(unit, hidden_unit(expert, ranks_));
            hidden = feed_forward_.divide(size, unit, bytes_of(whole.routed));
        }
        if (whole.shared) {
            const Mlp& mlp = whole.shared->mlp;
            shared = feed_forward_.divide(mlp.gate.weight->rows(), hidden_unit(mlp, ranks_), bytes_of(mlp), hidden);
        }
        Shards<FeedForward> shards(ranks_);
        for (int rank = 0; rank < ranks_; ++rank) {
            if (hidden[rank].count == 0) continue;
            Mixture shard = whole;
            for (Mlp& expert : shard.routed) expert = cut_mlp(expert, hidden[rank]);
            if (shard.shared && shared[rank].count) {
                shard.shared->mlp = cut_mlp(shard.shared->mlp, shared[rank]);
            } else {
                shard.shared.reset();
            }
            shards[rank] = std::move(shard);
        }
        return shards;
    }

private:
    // Layers that share keys and values are all cut as the first of them, so that each rank has those that it needs.
    Ranges queries_of(const Attention& block) {
        Divider& divider = block.shape.window ? mixers_ : cached_;
        if (!block.source) return divide_queries(block, divider);
        Ranges& heads = heads_by_source_[*block.source];
        if (heads.empty()) heads = divide_queries(block, divider);
        return heads;
    }

    // By whole KV heads; or, if the ranks outnumber those, the queries of each among the ranks that then all hold it.
    Ranges divide_queries(const Attention& block, Divider& divider) const {
        const AttentionShape& shape = block.shape;
        const int group = shape.heads / shape.kv_heads;
        if (ranks_ > shape.kv_heads) {
            const int unit = heads_per_unit(block.o_proj, shape.head_dim, shape.heads, ranks_);
            return divider.divide_groups(shape.kv_heads, group, unit, bytes_of(block));
        }
        const int unit = heads_per_unit(block.o_proj, group * shape.head_dim, shape.kv_heads, ranks_);
        return elements(divider.divide(shape.kv_heads, unit, bytes_of(block)), group);
    }

    int ranks_;
    Divider cached_, mixers_, feed_forward_;
    std::map<int, Ranges> heads_by_source_;
};

template <class Block>
std::vector<Branch<Block>> cut_branch(const Branch<Block>& whole, Cutter& cutter) {
    KERF_ASSERT(whole.block);
    std::vector<Branch<Block>> shards;
    for (std::optional<Block>& block : std::visit(cutter, *whole.block))
        shards.push_back({whole.before, std::move(block), whole.after, whole.streams});
    return shards;
}

struct VocabularyCut {
    Ranges tokens, logits;  // the rows of the embedding, and of the head
};

// A step reads next to nothing of an embedding, so its rows make up for what the layers have left uneven. The head,
// which costs time, follows the shares, except on a rank that would have too much even with no embedding.
VocabularyCut divide_vocabulary(const Decoder& whole, const std::vector<Decoder>& shards,
                                const std::vector<double>& shares) {
    if (!whole.embedding || whole.embedding == whole.head.weight) {
        const Ranges rows = divide_rows(whole.vocabulary, shares);
        return {rows, rows};
    }
    const double head = whole.head.weight ? bytes_of(*whole.head.weight) : 0;
    std::vector<double> held(shares.size()), due(shares.size()), of_head = shares;
    for (size_t rank = 0; rank < shares.size(); ++rank)
        for (const Layer& layer : shards[rank].layers) held[rank] += bytes_of(layer);
    const double total = std::accumulate(held.begin(), held.end(), head + bytes_of(*whole.embedding));
    for (size_t rank = 0; rank < shares.size(); ++rank) {
        const double share = shares[rank] / total_of(shares);
        due[rank] = std::max(share * total - held[rank], 0.0);
        if (head > 0) of_head[rank] = std::min(share * head, due[rank]);
    }
    const Ranges logits = divide_rows(whole.vocabulary, of_head);
    for (size_t rank = 0; rank < shares.size(); ++rank)
        due[rank] = std::max(due[rank] - head * logits[rank].count / whole.vocabulary, 0.0);
    return {divide_rows(whole.vocabulary, due), logits};
}

}  // namespace

std::vector<Decoder> cut_decoder(const Decoder& whole, const std::vector<double>& shares) {
    const size_t ranks = shares.size();
    if (whole.vocabulary < static_cast<int>(ranks))
        throw Error(Status::unsupported, "a vocabulary of {} cannot be cut for {} devices", whole.vocabulary, ranks);
    std::vector<Decoder> shards(ranks, whole.frame());
    Cutter cutter(shares);
    for (const auto& [number, mixer] : whole.borrowed) {
        std::vector<Branch<Mixer>> parts = cut_branch(mixer, cutter);
        for (size_t rank = 0; rank < ranks; ++rank) shards[rank].borrowed[number] = std::move(parts[rank]);
    }
    for (const Layer& layer : whole.layers) {
        std::vector<Branch<Mixer>> mixers = cut_branch(layer.mixer, cutter);
        for (size_t rank = 0; rank < ranks; ++rank)
            shards[rank].layers.push_back(
                {std::move(mixers[rank]), {}, layer.joint_norm, layer.scale, layer.own_input, layer.ngrams});
        for (const Branch<FeedForward>& branch : layer.feed_forward) {
            std::vector<Branch<FeedForward>> parts = cut_branch(branch, cutter);
            for (size_t rank = 0; rank < ranks; ++rank)
                shards[rank].layers.back().feed_forward.push_back(std::move(parts[rank]));
        }
    }

    const bool tied = whole.embedding == whole.head.weight;
    const auto [tokens, logits] = divide_vocabulary(whole, shards, shares);
    for (size_t rank = 0; rank < ranks; ++rank) {
        Decoder& shard = shards[rank];
        if (whole.head.weight) shard.head = cut_outputs(whole.head, {logits[rank]});
        if (whole.embedding)
            shard.embedding = tied ? shard.head.weight : cut_outputs({whole.embedding}, {tokens[rank]}).weight;
        for (const LowRank& update : whole.embedding_updates)
            shard.embedding_updates.push_back({.a = cut_outputs({update.a}, {tokens[rank]}).weight, .b = update.b});
        shard.per_layer_embedding = whole.per_layer_embedding;
        shard.first_embedded = tokens[rank].first;
        for (const RowRange range : logits) shard.head_rows.push_back(range.count);
    }
    return shards;
}

}  // namespace kerf
