// A residual of several streams (hyper-connections), whose mixers take the place of a layer's norms.
#pragma once

#include "models/module.h"

namespace kerf {

// A mixer that only gives its input to the head has nothing to write back.
enum class WritesBack : bool { no, yes };
StreamMixer read_stream_mixer(const Module& module, WritesBack writes_back);

// What a block is given of the residual x: through the mixer if there is one, and else through the norm.
Tensor input_of(Tensor x, const Norm& norm, StreamMixer mixer);

// x with the result of block(what the mixer reads of x) added to its streams.
template <class Block>
Tensor add_to_streams(Tensor x, const StreamMixer& mixer, Block block) {
    const StreamReading reading = read_streams(x, mixer);
    return write_streams(x, block(reading.x), reading.gates);
}

}  // namespace kerf
