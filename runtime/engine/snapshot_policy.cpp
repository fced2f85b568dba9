#include "runtime/engine/snapshot_policy.h"

#include <algorithm>

namespace kerf {
namespace {

using Worth = Snapshot::Worth;

constexpr int kInterval = 4096;  // a card's longest step, so that a prompt is not cut further for these
constexpr int kLeastGain = 256;  // the tokens that a fallback must save, or computing them is as quick as taking it

// Fallbacks lie further apart the further back they are. A chat of any length then has a handful, and a prompt that
// parts from it anywhere computes a small multiple of what follows that place.
bool is_far_enough(int length, int before, int tip) { return length - before >= std::max(kInterval, tip - length); }

}  // namespace

SnapshotPoints snapshot_points(const Turns& turns, int length, int reused, int seen) {
    SnapshotPoints points;
    for (const int point : {turns.before_first_user, turns.after_last_user, turns.last})
        if (point > reused) points[point] = false;
    if (seen - reused >= kPageTokens) points[seen] = true;

    const auto last_up_to = [&](int point) {
        const auto after = points.upper_bound(point);
        return after == points.begin() ? reused : std::prev(after)->first;
    };
    const auto add_fallback = [&](int point) {
        if (point - last_up_to(point) >= kLeastGain) points[point] = false;
    };
    add_fallback(turns.before_last_user);
    std::ranges::for_each(turns.before_long_results, add_fallback);
    for (int point = kInterval; point + kLeastGain < length; point += kInterval)
        if (is_far_enough(point, last_up_to(point), length)) points[point] = false;
    return points;
}

std::vector<Snapshot*> weigh_snapshots(std::span<Snapshot* const> along, const Turns& turns) {
    const int count = static_cast<int>(along.size()), tip = along.back()->length;
    std::vector<std::optional<Worth>> worths(count);
    const auto keep = [&](int index, Worth worth) {
        if (index >= 0) worths[index] = std::max(worths[index].value_or(worth), worth);
    };
    const auto last_up_to = [&](int length) {
        return static_cast<int>(std::ranges::upper_bound(along, length, {}, &Snapshot::length) - along.begin()) - 1;
    };
    keep(count - 1, Worth::needed);
    keep(count - 2, Worth::superseded);
    keep(last_up_to(turns.before_first_user), Worth::needed);
    keep(last_up_to(turns.before_last_user), Worth::fallback);
    keep(last_up_to(turns.after_last_user), Worth::needed);
    for (const int point : turns.before_long_results) keep(last_up_to(point), Worth::fallback);

    // The first fork is where chats part from one another. The last is where this one rewrites its past.
    int first_fork = -1, last_fork = -1;
    for (int index = 0, before = 0; index < count; ++index) {
        if (along[index]->fork) {
            if (first_fork < 0) first_fork = index;
            last_fork = index;
        }
        if (!is_far_enough(along[index]->length, before, tip)) continue;
        keep(index, Worth::fallback);
        before = along[index]->length;
    }
    keep(first_fork, Worth::needed);
    keep(last_fork, Worth::needed);

    std::vector<Snapshot*> dropped;
    for (int index = 0; index < count; ++index) {
        if (worths[index])
            along[index]->worth = *worths[index];
        else
            dropped.push_back(along[index]);
    }
    return dropped;
}

}  // namespace kerf
