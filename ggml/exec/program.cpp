#include "ggml/exec/program.h"

#include <algorithm>
#include <cstring>

#include "base/cancel.h"
#include "base/error.h"
#include "base/numeric.h"
#include "ggml/graph/step_pieces.h"

namespace kerf {

Footprint& Footprint::operator+=(const Footprint& other) {
    weights += other.weights;
    cache += other.cache;
    scratch += other.scratch;
    host += other.host;
    return *this;
}

StateArray ring_array(const State& state, uint8_t* first) {
    const uint64_t entry_bytes = sizeof(float) * ring_entry_floats(state.head_dim);
    return {.owner = StateOf::slot,
            .first = first,
            .item_bytes = kRingEntries * entry_bytes,
            .entries = kRingEntries,
            .window = state.blocks.size - 1,
            .entry_of = [entry_bytes](uint64_t byte) { return byte / entry_bytes; }};
}

// A key counts as an entry of its block's last token.
StateArray block_keys_array(const State& state, uint8_t* first, uint64_t page_bytes,
                            std::function<uint64_t(uint64_t byte)> key_of) {
    const uint64_t size = state.blocks.size, last = state.blocks.last(0) % size;
    return {.owner = StateOf::page,
            .first = first,
            .item_bytes = page_bytes,
            .entries = kPageTokens,
            .entry_of = [=, key = std::move(key_of)](uint64_t byte) { return key(byte) * size + last; }};
}

Program::Program(Graph graph, Device device, const Capacity& capacity)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      capacity_(capacity),
      remembering_ops_(graph_.remembering_ops()) {
    for (const Op& op : graph_.ops) {
        if (const auto* embed = std::get_if<op::Embed>(&op))
            embedded_tokens_ = std::min(embedded_tokens_, embed->vocabulary);
        if (const auto* lookup = std::get_if<op::Lookup>(&op))
            embedded_tokens_ = std::min(embedded_tokens_, lookup->table->rows());
    }
}

void Program::copy(void* to, const void* from, size_t bytes) const { std::memcpy(to, from, bytes); }

int Program::sampled_width() const {
    for (const Op& op : graph_.ops)
        if (const auto* sample = std::get_if<op::Sample>(&op)) return graph_.values[sample->logits].width;
    return 0;
}

bool Program::plan_draft_pass(const Step& step, Step& pass) const {
    if (step.ahead() == 0 || sliced() || graph_.trunk_ops() == graph_.ops.size()) return false;
    const int mask_token = std::get<op::BeginDraft>(graph_.ops[graph_.trunk_ops()]).mask_token;
    const bool is_block = graph_.drafts_blocks();
    pass.runs.clear();
    pass.positions.clear();
    int row = 0, tokens = 0;
    for (const Run& run : step.runs) {
        const int last_certain = row + run.certain() - 1;
        row += run.length;
        if (run.ahead == 0) continue;
        Run own{.slot = run.slot,
                .start = run.start + run.certain(),
                .length = is_block ? 1 + run.ahead : 1,
                .outputs = is_block ? run.ahead : 1,
                .pages = run.pages,
                .sampling = run.sampling,
                .ahead = run.drafts + (is_block ? 0 : run.ahead - 1)};
        if (run.guesses_common) own.sampling.vocabulary = std::min(run.sampling.vocabulary, kCommonTokens);
        KERF_ASSERT(own.end() <= capacity_.context && std::ssize(own.pages) * kPageTokens >= own.end());
        pass.runs.push_back(own);
        tokens += own.length;
        for (int i = 0; !step.positions.empty() && i < own.length; ++i) {
            const int next = std::ranges::max(step.positions[last_certain]) + 1 + i;
            pass.positions.push_back({next, next, next});
        }
    }
    KERF_ASSERT(tokens <= capacity_.tokens && pass.outputs() <= capacity_.outputs);
    pass.tokens.assign(tokens, std::max(mask_token, 0));
    return true;
}

void Program::check_transfer(ValueId id, size_t floats) const {
    const Value& value = graph_.values.at(id);
    const size_t rows = value.rows == Rows::tokens ? capacity_.tokens : capacity_.outputs;
    KERF_ASSERT(value.external && floats <= rows * value.width);
}

std::vector<Program::StateItem> Program::state_items(StateOf owner, int index) const {
    KERF_ASSERT(index >= 0 && index < (owner == StateOf::slot ? capacity_.slots : capacity_.pages));
    std::vector<StateItem> items;
    for (const StateArray& array : state_arrays())
        if (array.owner == owner && array.item_bytes)
            items.push_back({{array.first + index * array.item_bytes, array.item_bytes}, array.in_host_memory});
    return items;
}

uint64_t Program::state_bytes(StateOf owner) const {
    uint64_t bytes = 0;
    for (const StateItem& item : state_items(owner, 0)) bytes += item.bytes.size();
    return bytes;
}

void Program::read_state(StateOf owner, int index, std::span<uint8_t> state) {
    KERF_ASSERT(state.size() == state_bytes(owner));
    for (const auto& [item, in_host_memory] : state_items(owner, index)) {
        if (in_host_memory)
            std::ranges::copy(item, state.begin());
        else
            copy(state.data(), item.data(), item.size());
        state = state.subspan(item.size());
    }
}

void Program::write_state(StateOf owner, int index, std::span<const uint8_t> state) {
    KERF_ASSERT(state.size() == state_bytes(owner));
    for (const auto& [item, in_host_memory] : state_items(owner, index)) {
        if (in_host_memory)
            std::ranges::copy(state.first(item.size()), item.begin());
        else
            copy(item.data(), state.data(), item.size());
        state = state.subspan(item.size());
    }
}

void Program::copy_state(StateOf owner, int from, int to) {
    const std::vector<StateItem> sources = state_items(owner, from), targets = state_items(owner, to);
    for (size_t i = 0; i < sources.size(); ++i) {
        const std::span<uint8_t> source = sources[i].bytes, target = targets[i].bytes;
        if (sources[i].in_host_memory)
            std::ranges::copy(source, target.begin());
        else
            copy_on_device(target.data(), source.data(), source.size());
    }
}

void Program::blank_unused(StateOf owner, int tokens, std::span<uint8_t> state) const {
    KERF_ASSERT(tokens > 0 && state.size() == state_bytes(owner));
    for (const StateArray& array : state_arrays()) {
        if (array.owner != owner) continue;
        const int kept = owner == StateOf::page ? (tokens - 1) % kPageTokens + 1 : std::min(tokens, array.window);
        if (kept < array.entries) {
            std::vector<bool> used(array.entries);
            for (int position = tokens - kept; position < tokens; ++position) used[position % array.entries] = true;
            for (uint64_t byte = 0; byte < array.item_bytes; ++byte)
                if (!used[array.entry_of(byte)]) state[byte] = 0;
        }
        state = state.subspan(array.item_bytes);
    }
}

std::string Program::state_layout() const {
    const char* backend = device_.kind == Device::cuda ? "cuda" : device_.kind == Device::cpu ? "cpu" : "scalar";
    return text("{}, {} cache, {} bytes per slot, {} per page{}", backend,
                capacity_.cache == CacheType::fp8 ? "fp8" : "f16", state_bytes(StateOf::slot),
                state_bytes(StateOf::page), graph_.trunk_ops() < graph_.ops.size() ? " with a draft head" : "");
}

void Program::throw_if_cancelled() const { kerf::throw_if_cancelled(cancel_); }

// A prompt's leading tokens skip the layers that remember nothing. They then need a step of their own, which reads the
// other layers' weights once more, so there have to be enough of them.
void Program::run(const Step& step, const std::atomic<bool>* cancel) {
    constexpr int kEnoughOnCpu = 16, kEnoughOnCard = 128;
    const OpRange all{0, graph_.trunk_ops()}, remembering{0, remembering_ops_};
    if (remembering.end == all.end || op_seconds_ || parts().size() > 1) return run_slice(step, all, cancel);
    if (step.outputs() == 0) return run_slice(step, remembering, cancel);
    const int spare = spare_tokens(step);
    if (spare < (device_.kind == Device::cuda ? kEnoughOnCard : kEnoughOnCpu)) return run_slice(step, all, cancel);
    Step rest = step;
    run_slice(take_piece(rest, spare), remembering, cancel);
    run_slice(rest, all, cancel);
}

void Program::run_slice(const Step& step, OpRange ops, const std::atomic<bool>* cancel) {
    KERF_ASSERT(ops.first <= ops.end && ops.end <= graph_.trunk_ops());
    for (const int token : step.tokens)
        if (token < 0 || token >= embedded_tokens_)
            throw Error(Status::invalid_argument, "token id {} is outside the model's vocabulary, 0 to {}", token,
                        embedded_tokens_ - 1);
    std::vector<bool> busy(capacity_.slots);
    const int ahead = step.ahead();
    KERF_ASSERT(ahead <= kMostAhead);
    int tokens = 0;
    for (const Run& run : step.runs) {
        KERF_ASSERT(run.slot >= 0 && run.slot < capacity_.slots && !busy[run.slot]);
        KERF_ASSERT(run.start >= 0 && run.length > 0 && run.end() <= capacity_.context);
        KERF_ASSERT(run.outputs >= 0 && run.outputs <= run.length);
        KERF_ASSERT(run.drafts >= 0 && run.drafts <= run.length && run.drafts < run.start + run.length);
        KERF_ASSERT(run.drafts == 0 || (run.length > 1 && run.length <= kLongestDraftedRun));
        KERF_ASSERT(run.ahead == 0 || run.ahead == ahead);
        KERF_ASSERT(run.outputs > run.drafts || (run.ahead == 0 && !run.is_steered()));
        KERF_ASSERT(run.expiring.empty() || std::ssize(run.expiring) == run.draws());
        const size_t pages = ceil_div(run.end(), kPageTokens);
        KERF_ASSERT(run.pages.size() >= pages);
        for (const int page : run.pages.first(pages)) KERF_ASSERT(page >= 0 && page < capacity_.pages);
        busy[run.slot] = true;
        tokens += run.length;
    }
    KERF_ASSERT(tokens > 0 && tokens <= capacity_.tokens && step.tokens.size() == static_cast<size_t>(tokens));
    KERF_ASSERT(step.outputs() <= capacity_.outputs && step.drafts() <= capacity_.drafts);
    for (const size_t entries : {step.positions.size(), step.embeddings.size()})
        KERF_ASSERT(entries == 0 || entries == step.tokens.size());
    cancel_ = cancel;
    op_range_ = ops;
    if (op_seconds_) op_seconds_->resize(graph_.trunk_ops());
    // A backend may leave a Route to the op after it.
    const auto routes = [](const Op& op) { return std::holds_alternative<op::Route>(op); };
    KERF_ASSERT(!sliced() || std::ranges::none_of(graph_.ops, routes));
    execute(step);
}

}  // namespace kerf
