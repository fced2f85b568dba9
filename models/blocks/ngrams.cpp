#include "models/blocks/ngrams.h"

#include "models/plan/weight_bytes.h"

namespace kerf {
namespace {

constexpr int kMaxNgram = 8, kMaxTaps = 8;

// The first, if there are several: the end of a document, and not that of a turn.
int boundary_token(const Config& config) {
    constexpr std::string_view key = "eos_token_id";
    const bool is_list = config[key].is_array() && !config[key].array(key).empty();
    const int64_t id = (is_list ? config[key].array(key)[0] : config[key]).integer(config.where(key));
    if (id < 0 || id >= kMaxVocabulary)
        throw Error(Status::bad_file, "{} is {}, which is no token", config.where(key), id);
    return static_cast<int>(id);
}

std::shared_ptr<const NgramTable> read_table(const Module& module, int length, int width) {
    const Config& config = module.config();
    if (length < 2) throw Error(Status::bad_file, "{} must be at least 2", config.where("ngram_size"));
    const int heads = (length - 1) * config.size("heads_per_ngram", kMaxHeads, 8);
    config.require_multiple("ple_embed_dim", width, "the number of n-gram heads", heads);
    const auto table = std::make_shared<NgramTable>();
    table->shards = module["ngram_embedding"].table(width / heads);
    table->multipliers = module["layer_multipliers"].integers(length);
    table->boundary = boundary_token(config);
    table->image_token = config.count("image_token_id", kMaxVocabulary, 248056);

    int64_t rows = 0;
    double bytes = 0;
    for (const WeightPtr& shard : table->shards) {
        rows += shard->rows();
        bytes += bytes_of(*shard) - static_cast<double>(sizeof(float)) * shard->rows();  // files have no row scales
    }
    const std::vector<int64_t> offsets = module["ngram_heads_offsets"].integers(heads);
    const std::vector<int64_t> sizes = module["ngram_heads_vocab_sizes"].integers(heads);
    for (int head = 0; head < heads; ++head) {
        if (offsets[head] < 0 || sizes[head] < 1 || sizes[head] > rows - offsets[head])
            throw Error(
                Status::bad_file,
                "{}: n-gram head {} has {} rows from {} on, but the table has {}; check that no file is missing",
                table->shards.back()->name(), head, sizes[head], offsets[head], rows);
        table->heads.push_back({.offset = offsets[head], .size = sizes[head]});
    }
    module.dialect().note(
        text("the n-gram table ({}) is not loaded: {} of its rows are read from the file for each token",
             bytes_text(static_cast<uint64_t>(bytes)), heads));
    return table;
}

// [channels, count] taps that are `dilation` tokens apart.
ConstantPtr dilated(const ConstantPtr& taps, int count, int dilation) {
    const int channels = taps->size / count, length = (count - 1) * dilation + 1;
    const auto read = [=] {
        const std::vector<float> stored = taps->read();
        std::vector<float> spread(static_cast<size_t>(channels) * length);
        for (size_t at = 0; at < stored.size(); ++at) spread[at / count * length + at % count * dilation] = stored[at];
        return spread;
    };
    return std::make_shared<Constant>(Constant{taps->name, channels * length, read});
}

}  // namespace

Tensor NgramEmbedding::operator()(Tensor x) const {     // x: [tokens, streams * width]
    const Tensor rows = embed_ngrams(*x.graph, table);  // [tokens, heads * the table's width]
    const Tensor keys = linear(rows, key_proj);         // [tokens, streams * width]
    const Tensor value = linear(rows, value_proj);      // [tokens, width]
    const GatedStreams gated = gate_streams(x, keys, value, query_norm, key_norm, convolution_norm);
    return gated.sum + causal_conv(gated.normalized, taps);
}

NgramEmbedding NgramEmbedding::read(const Module& module, int streams) {
    const Config& config = module.config();
    const int width = config.width(), inputs = config.size("ple_embed_dim", kMaxWidth, width), all = streams * width;
    const int length = config.size("ngram_size", kMaxNgram, 3),
              count = config.size("ple_conv_kernel_size", kMaxTaps, 4);
    NgramEmbedding block;
    block.table = read_table(module["ple_embedding"], length, inputs);
    block.key_proj = module["key_proj"].projection(all, inputs);
    block.value_proj = module["value_proj"].projection(width, inputs);
    block.query_norm = module["norm_query"].norm(all, Gain::zero_centred);
    block.key_norm = module["norm_key"].norm(all, Gain::zero_centred);
    block.convolution_norm = module["norm_conv"].norm(all, Gain::zero_centred);
    block.taps = dilated(module["conv1d.weight"].floats({all, count}), count, length);
    return block;
}

}  // namespace kerf
