#include "runtime/text/hash_index.h"

#include <bit>
#include <random>

namespace kerf {

HashIndex::HashIndex(size_t most_entries)
    : slots_(std::bit_ceil(2 * most_entries + 2), kAbsent), seed_(std::random_device()()) {}

}  // namespace kerf
