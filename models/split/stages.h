// From a partition to the graph of every device.
#pragma once

#include "models/blocks/decoder.h"
#include "models/split/partition.h"

namespace kerf {

ModelSizes sizes_of(const Decoder& decoder);

SplitModel split_decoder(const Decoder& whole, const Partition& partition);

}  // namespace kerf
