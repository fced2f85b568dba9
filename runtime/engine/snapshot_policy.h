// Where in a prompt snapshots are taken, and which of a chat's earlier ones are still worth keeping.
#pragma once

#include <map>

#include "runtime/engine/snapshots.h"
#include "runtime/engine/turns.h"

namespace kerf {

// The lengths at which a prompt is to be snapshotted, and for each whether it is a fork.
using SnapshotPoints = std::map<int, bool>;

// For a prompt of `length` tokens that is computed from `reused` on. An earlier prompt had the same `seen` tokens, in
// whole pages. Each point costs a step of its own, and so a pass over the weights.
SnapshotPoints snapshot_points(const Turns& turns, int length, int reused, int seen);

// Sets the worth of the snapshots along a prompt, of which the last is new. Returns those that are to be dropped.
std::vector<Snapshot*> weigh_snapshots(std::span<Snapshot* const> along, const Turns& turns);

}  // namespace kerf
