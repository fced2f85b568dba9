// Reading a large file from the hub as bounded ranges, over several connections. The hub's storage refuses to send a
// very large file in one piece, and one connection seldom fills a fast line.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/hub/hub_client.h"

namespace kerf {

// Passes each byte from `offset` on to `receive` once and in order, so an interrupted download leaves a plain prefix.
// Parts that come early are held back in memory, up to two for each connection, and `tick` is told their size at least
// about once a second. Both are called on the caller's thread.
void read_in_parts(HubClient& hub, const Revision& revision, const std::string& path, uint64_t offset,
                   const std::function<void(std::string_view)>& receive,
                   const std::function<void(uint64_t held_back)>& tick);

}  // namespace kerf
