#include "server/registry/room.h"

#include <algorithm>

namespace kerf::server {

// Models are kept from the hardest to do without, for as long as they leave the room.
std::vector<size_t> must_go(const Claims& wanted, std::span<const Claims> held) {
    Claims taken = wanted;
    const auto overflows = [&](const Claims::value_type& other) {
        const auto mine = wanted.find(other.first);
        if (mine == wanted.end() || mine->second.bytes == 0) return false;
        return taken[other.first].bytes + other.second.bytes > mine->second.budget;
    };
    std::vector<size_t> going;
    for (size_t index = held.size(); index-- > 0;) {
        if (std::ranges::any_of(held[index], overflows)) {
            going.insert(going.begin(), index);
            continue;
        }
        for (const auto& [memory, claim] : held[index]) taken[memory].bytes += claim.bytes;
    }
    return going;
}

}  // namespace kerf::server
