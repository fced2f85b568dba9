#include "models/blocks/streams.h"

namespace kerf {

// Every token passes through these small matrices twice in a layer, and all that a block sees depends on them.
StreamMixer read_stream_mixer(const Module& module, WritesBack writes_back) {
    constexpr int kMaxStreams = 64;
    const Config& config = module.config();
    const Module weights = module.sensitive();
    StreamMixer mixer;
    mixer.streams = config.size("hc_count", kMaxStreams, 4);
    const int width = mixer.streams * config.width(), rank = config.size("hc_lowrank", kMaxWidth, 320);
    mixer.norm = module["hc_norm"].norm(width, Gain::zero_centred);
    if (writes_back == WritesBack::yes)
        weights.read_siblings(
            {{"input_mix_weight_down", rank, mixer.down}, {"block_inject_weight", mixer.streams, mixer.inject}}, width);
    else
        mixer.down = weights["input_mix_weight_down"].projection(rank, width);
    mixer.up = weights["input_mix_weight_up"].projection(width, rank);
    return mixer;
}

Tensor input_of(Tensor x, const Norm& norm, StreamMixer mixer) {
    mixer.inject = {};
    return mixer ? read_streams(x, mixer).x : rms_norm(x, norm);
}

}  // namespace kerf
