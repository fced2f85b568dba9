#include "ggml/cuda/storage.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/cuda/recurrent/kernels.h"
#include "ggml/cuda/weights/grid_tables.h"
#include "ggml/cuda/weights/pack.h"
#include "ggml/cuda/weights/upload.h"
#include "ggml/graph/short_head.h"

namespace kerf::cuda {
namespace {

void widen(std::span<MatrixLimits, 3> by_role, const Mlp& mlp) {
    auto limits = by_role.begin();
    for (const Projection* projection : {&mlp.gate, &mlp.up, &mlp.down}) {
        const Matrix shape = packed_shape(*projection->weight);
        limits->panel_bytes = std::max(limits->panel_bytes, shape.format.panel_bytes());
        if (std::ranges::find(limits->formats, shape.format) == limits->formats.end())
            limits->formats.push_back(shape.format);
        limits->cols = std::max(limits->cols, shape.cols());
        limits->panels = std::max(limits->panels, ceil_div(shape.k_tiles, int{shape.format.panel_k_tiles}));
        limits->reordered |= projection->weight->reordered();
        ++limits;
    }
}

// A draft that is taken back must not have overwritten a key that is still in the window.
int ring_pages(const State& state, const Capacity& capacity) {
    if (state.window == 0) return 0;
    const int spare = std::min(capacity.drafts, kLongestDraftedRun);
    return ceil_div(std::min(state.window + spare, capacity.context), kPageTokens);
}

uint64_t block_key_bytes(const State& state) { return sizeof(uint16_t) * padded_head_dim(state.head_dim); }
uint64_t block_page_bytes(const State& state) { return kPageTokens / state.blocks.size * block_key_bytes(state); }

}  // namespace

CacheShape::CacheShape(const State& state, int page_count, CacheType type)
    : kv_heads(state.kv_heads),
      padded_dim(padded_head_dim(state.head_dim)),
      pages(page_count),
      fp8(type == CacheType::fp8) {}

uint64_t CacheShape::bytes() const {
    return uint64_t{2} * pages * kv_heads * kPageTokens * (fp8 ? padded_dim + 2 : 2 * padded_dim);
}

CacheView CacheShape::view(uint8_t* memory) const {
    const uint64_t half = uint64_t{kPageTokens} * pages * kv_heads * padded_dim * (fp8 ? 1 : 2);
    return {memory, memory + half, fp8 ? reinterpret_cast<uint16_t*>(memory + 2 * half) : nullptr, kv_heads,
            padded_dim};
}

Storage::Storage(const Graph& graph, const Capacity& capacity, int sampled_width, uint64_t step_bytes)
    : graph_(graph),
      capacity_(capacity),
      short_head_(capacity.copies_short_head ? copy_of_short_head(graph) : nullptr),
      remote_(graph, capacity),
      step_bytes_(step_bytes) {
    place_weights();
    place_states(sampled_width);
    place_pinned_values();
    MemoryPlan plan = plan_memory(graph, capacity);
    values_ = std::move(plan.offsets);
    scratch_.add(plan.size);
    step_ = scratch_.add(step_bytes_);
    draft_step_ = scratch_.add(graph.trunk_ops() < graph.ops.size() ? step_bytes_ : 0);
    op_scratch_ = scratch_.size();
}

void Storage::reserve_leading_half() {
    MemoryPlan plan = plan_memory(graph_, {.tokens = capacity_.tokens / 2, .outputs = 0});
    const uint64_t first = scratch_.add(plan.size);
    other_values_ = std::move(plan.offsets);
    for (uint64_t& offset : other_values_) offset += first;
    other_step_ = scratch_.add(step_bytes_);
    op_scratch_ = scratch_.size();
}

void Storage::swap_halves() {
    std::swap(values_, other_values_);
    std::swap(step_, other_step_);
}

std::vector<WeightPtr> Storage::weights() const {
    std::vector<WeightPtr> all = graph_.weights();
    if (short_head_) all.push_back(short_head_);
    return all;
}

void Storage::place_weights() {
    for (const ConstantPtr& constant : graph_.constants())
        constants_[constant] = weights_.add(constant->size * sizeof(float));
    for (const Op& op : graph_.ops)
        if (const auto* experts = std::get_if<op::Experts>(&op)) place_table(*experts);
    if (needs_grids()) grids_ = weights_.add(grid_tables().size());
    small_bytes_ = weights_.size();
    for (const WeightPtr& weight : weights()) {
        const Matrix shape = packed_shape(*weight);
        const uint64_t tiles = weights_.add(static_cast<uint64_t>(shape.tile_count()) * shape.tile_bytes);
        const uint64_t order = weights_.add(weight->reordered() ? shape.cols() * sizeof(int) : 0);
        packed_[weight] = {shape, tiles, order, weights_.size() - tiles};
    }
    weights_.add(kWeightOverreadBytes);
    for (const Op& op : graph_.ops)
        if (const auto* experts = std::get_if<op::Experts>(&op)) tables_[experts->out].regular = is_regular(*experts);
}

std::vector<const Projection*> Storage::table_projections(const op::Experts& op) const {
    std::vector<const Projection*> all;
    if (op.ticket && !remote_.streams()) return all;
    const auto add = [&](const Mlp& mlp) { all.insert(all.end(), {&mlp.gate, &mlp.up, &mlp.down}); };
    for (const Mlp& mlp : op.experts) add(mlp);
    if (op.shared) add(*op.shared);
    return all;
}

Matrix Storage::table_entry(const op::Experts& op, const Projection& projection, size_t index) const {
    return op.ticket && index / 3 < op.experts.size() ? remote_matrix(op, index) : matrix(projection);
}

Matrix Storage::remote_matrix(const op::Experts& op, size_t index) const {
    Matrix matrix = remote_.matrix(op, index);
    matrix.format.grids = grids();
    return matrix;
}

// The graph's weights leave out those of experts in RAM.
bool Storage::needs_grids() const {
    TableRange tables;
    for (const Op& op : graph_.ops)
        for (const WeightPtr& weight : weights_of(op)) tables.include(weight->type().codes);
    for (const auto& entry : tables_)
        for (const MatrixLimits& limits : entry.second.routed)
            for (const Format& format : limits.formats) tables.include(format.codes);
    return tables.end > 0;
}

bool Storage::is_regular(const op::Experts& op) const {
    if (op.ticket) return false;
    const ExpertMatrices all = matrices(op);
    const std::vector<const Projection*> projections = table_projections(op);
    for (int i = 0; i < 3 * std::ssize(op.experts); ++i) {
        const Matrix own = matrix(*projections[i]), &first = all.first[i % 3];
        if (own.order || projections[i]->weight->type() != projections[i % 3]->weight->type() ||
            own.k_tiles != first.k_tiles || own.tiles != first.tiles + i / 3 * all.tile_stride ||
            own.bias != (first.bias ? first.bias + i / 3 * all.bias_stride : nullptr))
            return false;
    }
    return true;
}

ExpertMatrices Storage::matrices(const op::Experts& op) const {
    ExpertMatrices all{weights_.at<Matrix>(table(op).offset), table(op).regular};
    const auto fill = [&](const Mlp& mlp, Matrix(&out)[3]) {
        out[0] = matrix(mlp.gate), out[1] = matrix(mlp.up), out[2] = matrix(mlp.down);
    };
    if (op.shared) fill(*op.shared, all.shared);
    if (op.ticket) {
        for (int role = 0; role < 3 && remote_.streams(); ++role) all.first[role] = remote_matrix(op, role);
        return all;
    }
    fill(op.experts[0], all.first);
    if (op.experts.size() == 1) return all;
    const Matrix second = matrix(op.experts[1].gate);
    all.tile_stride = second.tiles - all.first[0].tiles;
    all.bias_stride = second.bias && all.first[0].bias ? second.bias - all.first[0].bias : 0;
    return all;
}

void Storage::place_table(const op::Experts& op) {
    ExpertTable& table = tables_[op.out];
    table.offset = weights_.add(table_projections(op).size() * sizeof(Matrix));
    for (const Mlp& mlp : op.experts) {
        widen(table.routed, mlp);
        table.paired &= mlp.gate.weight->type() == mlp.up.weight->type();
    }
    table.paired &= !table.routed[kGate].reordered && !table.routed[kUp].reordered;
    if (!op.shared) return;
    widen(table.shared, *op.shared);
    table.shared_has_shape = op.shared->gate.weight->rows() == op.experts[0].gate.weight->rows() &&
                             std::ranges::none_of(table.shared, &MatrixLimits::reordered);
    table.shared_is_alike =
        table.shared_has_shape &&
        std::ranges::equal(table.shared, table.routed, {}, &MatrixLimits::formats, &MatrixLimits::formats);
}

void Storage::place_states(int sampled_width) {
    std::vector<int64_t> floats_per_draft;
    for (const State& state : graph_.states) {
        state_floats_.push_back(state.floats);
        floats_per_draft.push_back(state.floats_per_draft);
    }
    for (const Op& op : graph_.ops) {
        const auto* delta = std::get_if<op::GatedDelta>(&op);
        if (!delta) continue;
        state_floats_[delta->state] = state_floats_[delta->state] / delta->shape.key_dim * kDeltaKeyDim;
        floats_per_draft[delta->state] = int64_t{delta->shape.value_heads} * logged_floats(delta->shape.value_dim);
    }
    for (const int64_t floats : floats_per_draft)
        draft_logs_.push_back(cache_.add(floats * capacity_.drafts * sizeof(float)));
    for (const State& state : graph_.states)
        states_.push_back(cache_.add(state.kind == State::keys_values
                                         ? cache_shape(state).bytes()
                                         : state_floats_[states_.size()] * capacity_.slots * sizeof(float)));
    for (StateId id = 0; id < std::ssize(graph_.states); ++id)
        if (const State& state = graph_.states[id]; state.kind == State::block_keys)
            block_keys_[id] = cache_.add(capacity_.pages * block_page_bytes(state));
    history_ = cache_.add(sizeof(uint16_t) * sampled_width * capacity_.slots);
}

void Storage::reserve_scratch(uint64_t bytes) { op_scratch_ = scratch_.add(bytes); }

Footprint Storage::footprint() const {
    return Footprint{weights_.size(), cache_.size(), scratch_.size(), pinned_.size()} += remote_.footprint();
}

void Storage::place_pinned_values() {
    for (const Op& op : graph_.ops) {
        if (std::holds_alternative<op::Lookup>(op) || std::holds_alternative<op::EmbedNgrams>(op)) {
            const ValueId rows = outputs_of(op)[0];
            looked_up_[rows] = pinned_.add(sizeof(float) * capacity_.tokens * graph_.values[rows].width);
        }
        if (!std::holds_alternative<op::Sample>(op) && !std::holds_alternative<op::EndDraft>(op) &&
            !std::holds_alternative<op::EndBlock>(op))
            continue;
        const ValueId out = outputs_of(op)[0];
        pinned_values_[out] = pinned_.add(sizeof(float) * capacity_.outputs * graph_.values[out].width);
    }
}

CacheShape Storage::cache_shape(const State& state) const {
    return {state, state.window ? ring_pages(state, capacity_) * capacity_.slots : capacity_.pages, capacity_.cache};
}

CacheView Storage::cache(StateId id) const {
    CacheView view = cache_shape(graph_.states[id]).view(cache_.at(states_[id]));
    view.ring_pages = ring_pages(graph_.states[id], capacity_);
    return view;
}

std::vector<StateArray> Storage::state_arrays() const {
    std::vector<StateArray> arrays;
    for (StateId id = 0; id < std::ssize(states_); ++id) {
        if (graph_.states[id].kind == State::recurrent) {
            arrays.push_back({StateOf::slot, cache_.at(states_[id]), state_floats_[id] * sizeof(float)});
            continue;
        }
        if (const State& state = graph_.states[id]; state.kind == State::block_keys) {
            arrays.push_back(ring_array(state, cache_.at(states_[id])));
            arrays.push_back(
                block_keys_array(state, cache_.at(block_keys_.at(id)), block_page_bytes(state),
                                 [bytes = block_key_bytes(state)](uint64_t byte) { return byte / bytes; }));
            continue;
        }
        const CacheView view = cache(id);
        const StateOf owner = view.ring_pages ? StateOf::slot : StateOf::page;
        const int entries = kPageTokens * std::max(view.ring_pages, 1), heads = view.kv_heads;
        const auto add = [&](void* first, uint64_t head_bytes) {  // [pages, heads, kPageTokens, head_bytes]
            const auto entry_of = [=](uint64_t byte) {
                return byte / head_bytes / kPageTokens / heads * kPageTokens + byte / head_bytes % kPageTokens;
            };
            arrays.push_back({owner, static_cast<uint8_t*>(first), head_bytes * heads * entries, entries,
                              graph_.states[id].window, entry_of});
        };
        for (uint8_t* half : {view.keys, view.values}) add(half, view.padded_dim * (view.scales ? 1 : 2));
        if (view.scales) add(view.scales, 2 * sizeof(uint16_t));
    }
    return arrays;
}

Matrix Storage::matrix(const Projection& projection) const {
    const PackedWeight& weight = packed(projection.weight);
    Matrix matrix = weight.shape;
    matrix.tiles = weights_.at(weight.tiles);
    matrix.order = projection.weight->reordered() ? weights_.at<int>(weight.order) : nullptr;
    matrix.bias = constant(projection.bias);
    matrix.format.grids = grids();
    return matrix;
}

Matrix Storage::short_head(const Projection& head) const {
    Matrix rows = matrix({short_head_ ? short_head_ : head.weight, head.bias});
    rows.rows = kCommonTokens;
    return rows;
}

const float* Storage::constant(const ConstantPtr& constant) const {
    return constant ? weights_.at<float>(constants_.at(constant)) : nullptr;
}

float* Storage::value(ValueId value) const {
    if (pinned_memory_ && in_host_memory(value))
        return reinterpret_cast<float*>(pinned_memory_.get() + pinned_values_.at(value));
    return value == kNoValue ? nullptr : scratch_.at<float>(values_[value]);
}

float* Storage::looked_up(ValueId value) const {
    return reinterpret_cast<float*>(pinned_memory_.get() + looked_up_.at(value));
}

void Storage::load(const Device& device, cudaStream_t stream, const LoadProgress& progress) {
    weights_.allocate("the weights");
    cache_.allocate("the cache");
    scratch_.allocate("scratch");
    if (pinned_.size()) pinned_memory_ = allocate_pinned(pinned_.size());
    std::fill_n(pinned_memory_.get(), pinned_.size(), 0);
    std::vector<Upload> uploads = remote_.load();
    check(cudaMemsetAsync(cache_.at(history_), 0, cache_.size() - history_, stream), "clearing the histories");
    upload_small_things(stream);
    for (const WeightPtr& weight : weights()) uploads.push_back({weight.get(), matrix({weight})});
    upload_weights(uploads, device, progress);
}

void Storage::upload_small_things(cudaStream_t stream) const {
    std::vector<uint8_t> image(small_bytes_);
    for (const auto& [constant, offset] : constants_) {
        const std::vector<float> values = constant->read();
        KERF_ASSERT(values.size() == static_cast<size_t>(constant->size));
        std::copy(values.begin(), values.end(), reinterpret_cast<float*>(&image[offset]));
    }
    for (const Op& op : graph_.ops) {
        if (const auto* experts = std::get_if<op::Experts>(&op)) {
            auto* entries = reinterpret_cast<Matrix*>(image.data() + table(*experts).offset);
            const std::vector<const Projection*> projections = table_projections(*experts);
            for (size_t i = 0; i < projections.size(); ++i) entries[i] = table_entry(*experts, *projections[i], i);
        }
    }
    if (needs_grids()) std::ranges::copy(grid_tables(), &image[grids_]);
    copy_now(weights_.at(0), image.data(), image.size(), stream);
}

}  // namespace kerf::cuda
