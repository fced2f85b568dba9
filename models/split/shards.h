// The tensor split: input projections are cut by rows and output projections by columns, so that the ranks' results of
// a block add up to that of the whole block. Norms and routers are replicated, and an output's bias goes to one rank.
#pragma once

#include "models/blocks/decoder.h"

namespace kerf {

// A shard of `whole` for each share. Their `rank` is left for the caller to set. `whole` may lack its embedding or its
// head. A mixture that has a ticket goes to the first shard uncut.
std::vector<Decoder> cut_decoder(const Decoder& whole, const std::vector<double>& shares);

}  // namespace kerf
