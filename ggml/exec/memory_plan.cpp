#include "ggml/exec/memory_plan.h"

#include <algorithm>
#include <climits>

#include "base/numeric.h"

namespace kerf {
namespace {

struct Life {
    ValueId value;
    int first = INT_MAX, last = -1;  // ops
    uint64_t offset = 0, size = 0;
};

std::vector<Life> lives_of(const Graph& graph, const Capacity& capacity) {
    std::vector<Life> lives;
    for (const Value& value : graph.values) {
        Life life{static_cast<ValueId>(lives.size())};
        const uint64_t rows = value.rows == Rows::tokens ? capacity.tokens : capacity.outputs;
        life.size = round_up(rows * value.width * sizeof(float), kAlignment);
        if (value.external) life.first = 0, life.last = INT_MAX;
        lives.push_back(life);
    }
    for (int at = 0; at < static_cast<int>(graph.ops.size()); ++at) {
        for (const auto& values : {inputs_of(graph.ops[at]), outputs_of(graph.ops[at])}) {
            for (const ValueId value : values) {
                lives[value].first = std::min(lives[value].first, at);
                lives[value].last = std::max(lives[value].last, at);
            }
        }
    }
    std::erase_if(lives, [](const Life& life) { return life.last < 0; });
    return lives;
}

}  // namespace

// Largest first, each into the lowest gap among the placed values that live at the same time.
MemoryPlan plan_memory(const Graph& graph, const Capacity& capacity) {
    std::vector<Life> lives = lives_of(graph, capacity), placed;  // `placed` is sorted by offset
    std::stable_sort(lives.begin(), lives.end(), [](const Life& a, const Life& b) { return a.size > b.size; });
    MemoryPlan plan{std::vector<uint64_t>(graph.values.size())};
    for (Life life : lives) {
        for (const Life& other : placed) {
            if (other.offset >= life.offset + life.size) break;
            if (other.first <= life.last && life.first <= other.last)
                life.offset = std::max(life.offset, other.offset + other.size);
        }
        const auto above = [&](const Life& other) { return other.offset > life.offset; };
        placed.insert(std::find_if(placed.begin(), placed.end(), above), life);
        plan.offsets[life.value] = life.offset;
        plan.size = std::max(plan.size, life.offset + life.size);
    }
    return plan;
}

}  // namespace kerf
