// From a partition to the graph of every device.
#pragma once

#include "models/blocks/block_drafter.h"
#include "models/split/partition.h"

namespace kerf {

// A drafter that reads the model's hidden states, and so is a part of its graph.
using BuiltInDrafter = std::variant<DraftHead, BlockDrafter>;

ModelSizes sizes_of(const Decoder& decoder);

// `head` may be null.
SplitModel split_decoder(const Decoder& whole, const BuiltInDrafter* head, const Partition& partition);

}  // namespace kerf
