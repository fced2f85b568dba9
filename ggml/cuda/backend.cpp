#include "ggml/cuda/backend.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "base/numeric.h"
#include "ggml/cuda/captured.h"
#include "ggml/cuda/gemm/products.h"
#include "ggml/cuda/link/overlapped_half.h"
#include "ggml/cuda/link/transport.h"
#include "ggml/cuda/link/watched_parts.h"
#include "ggml/cuda/steering_buffer.h"
#include "ggml/cuda/step_buffer.h"
#include "ggml/exec/lookup.h"
#include "ggml/exec/ngram_reader.h"
#include "ggml/graph/short_head.h"
#include "ggml/graph/step_pieces.h"

namespace kerf::cuda {
namespace {

constexpr int kLongStepTokens = 128, kPacedOps = 8;

enum class Mode : uint8_t { dry, direct, captured };

class CudaProgram final : public Program {
public:
    CudaProgram(Graph fused, const Device& card, const Capacity& limits)
        : Program(std::move(fused), card, limits),
          attention_(AttentionGeometry::all_of(graph(), device())),
          storage_(graph(), capacity(), sampled_width(), StepBuffer::largest(capacity(), attention_)),
          traffic_(Traffic::of(graph(), capacity())),
          ngrams_(NgramReader::all_of(graph(), capacity().slots)) {
        if (overlaps(capacity().tokens)) storage_.reserve_leading_half();
        storage_.reserve_scratch(most_scratch());
        if (sampled_width()) steering_.add(steering_bytes(capacity(), sampled_width()));
        if (may_use_cublas()) workspace_.add(Cublas::kWorkspaceBytes);
        for (const Op& op : graph().ops)
            if (const auto* lookup = std::get_if<op::Lookup>(&op)) lookups_.push_back(lookup);
    }

    ~CudaProgram() override {
        if (!stream_) return;
        const DeviceScope scope(device().index, std::nothrow);
        cudaStreamSynchronize(stream_);
    }

    Footprint footprint() const override {
        Footprint footprint = storage_.footprint();
        footprint.scratch += workspace_.size() + steering_.size();
        footprint.host += staging_bytes() + steering_.size();
        if (traffic_) footprint += traffic_->footprint();
        return footprint;
    }

    std::vector<Placement> placements() const override {
        std::unordered_map<WeightPtr, std::pair<std::string, std::string>> kernels;  // and why it is not a faster one
        const StepBuffer buffer(StepShape::decode(1), attention_);
        Pass pass = make_pass(buffer, nullptr, Mode::dry);
        for (size_t i = 0; i < graph().ops.size(); ++i) {
            const Op& op = graph().ops[i];
            pass.launch(i);
            for (const WeightPtr& weight : weights_of(op))
                kernels[weight] = {std::holds_alternative<op::Embed>(op) ? "embed"
                                   : pass.declined.empty()               ? "gemv"
                                                                         : "gemm",
                                   pass.declined};
        }
        std::vector<Placement> all;
        for (const WeightPtr& weight : storage_.weights()) {
            const PackedWeight& packed = storage_.packed(weight);
            kernels.try_emplace(weight, "gemv", "");  // for a copy of the short head, which no op names
            const auto& [kernel, declined] = kernels.at(weight);
            all.push_back({weight, packed.shape.tile_count() * kTileRows, packed.shape.cols(), packed.bytes, kernel});
            if (!declined.empty()) all.back().declined.push_back(declined);
        }
        return all;
    }

    void load(const LoadProgress& progress) override {
        const DeviceScope scope(device().index);
        if (traffic_) {
            transport_ = &CardTransport::of(*traffic_);
            rank_ = traffic_->rank.index;
            stream_ = transport_->stream(rank_);
            if (device().dependent_launch) watched_ = watched_parts(graph());
        } else {
            own_stream_ = create_stream();
            stream_ = own_stream_.get();
        }
        paced_ = create_event();
        step_staging_ = allocate_pinned(staging_bytes());
        storage_.load(device(), stream_, progress);
        if (!lookups_.empty() || !ngrams_.empty()) lookup_threads_ = std::make_unique<ThreadPool>(device().threads);
        if (steering_.size()) {
            steering_.allocate("token masks");
            steering_staging_ = allocate_pinned(steering_.size());
        }
        if (workspace_.size()) {
            workspace_.allocate("cuBLAS");
            cublas_ = Cublas::open(stream_, workspace_.at(0));
        }
        if (transport_ && !transport_->spins()) return;  // events between ranks cannot be captured
        capture_steps();
        capture_draft_passes();
        capture_rounds();
    }

    std::vector<std::string> warnings() const override {
        const std::string warning = storage_.remote_experts().warning();
        return warning.empty() ? std::vector<std::string>() : std::vector{warning};
    }

    void finish() override {
        const DeviceScope scope(device().index);
        synchronize();
        staging_is_busy_ = false;
        storage_.remote_experts().check_mail();
    }

    void keep_drafts(const Step& step, std::span<const int> kept) override {
        const DeviceScope scope(device().index);
        cuda::keep_drafts(graph(), storage_, {.handle = stream_, .device = device().index}, step, kept);
        for (NgramReader& reader : ngrams_) reader.keep_drafts(step, kept);
    }

    int mailed_tokens() const override { return storage_.remote_experts().mailed_tokens(); }

    void write(ValueId value, std::span<const float> rows) override {
        check_transfer(value, rows.size());
        copy(storage_.value(value), rows.data(), rows.size_bytes());
    }

    void read(ValueId value, std::span<float> rows) override {
        check_transfer(value, rows.size());
        if (!storage_.in_host_memory(value)) return copy(rows.data(), storage_.value(value), rows.size_bytes());
        const DeviceScope scope(device().index);
        check(cudaStreamSynchronize(stream_), "computing");
        staging_is_busy_ = false;
        std::copy_n(storage_.value(value), rows.size(), rows.data());
    }

    void write_history(int slot, std::span<const uint16_t> history) override {
        KERF_ASSERT(slot >= 0 && slot < capacity().slots && std::ssize(history) == sampled_width());
        copy(storage_.history() + slot * history.size(), history.data(), history.size_bytes());
    }

    void time_ops(std::vector<double>* seconds) override {
        const DeviceScope scope(device().index);
        Program::time_ops(seconds);
        timestamps_ = seconds ? allocate(sizeof(uint64_t) * (graph().ops.size() + 1), "timing") : nullptr;
    }

private:
    OpRange trunk() const { return {0, graph().trunk_ops()}; }
    bool has_draft_pass() const { return trunk().end < graph().ops.size(); }
    OpRange draft_ops() const { return {trunk().end + 1, graph().ops.size()}; }  // those after op::BeginDraft
    uint64_t staging_bytes() const {
        return storage_.step_bytes() * (1 + has_draft_pass() + overlaps(capacity().tokens));
    }
    bool overlaps(int tokens) const { return traffic_ && tokens >= traffic_->rank.link->overlap_tokens(); }

    int most_draft_tokens() const {
        if (!has_draft_pass()) return 0;
        const int sequences = std::min(capacity().slots, capacity().outputs);
        return std::min(graph().drafts_blocks() ? sequences + capacity().outputs : sequences, capacity().tokens);
    }

    StepShape draft_shape(int tokens) const {
        return graph().drafts_blocks() ? StepShape::blocks(tokens, capacity()) : StepShape::decode(tokens);
    }

    // False if that would spare nothing, or the pass takes no GEMV.
    bool cut_logits_short(Pass& pass) const {
        const op::Linear::Part* const head = shortenable_head(graph());
        if (!head || pass.shape().tokens > kGemvTokens) return false;
        pass.short_logits = head->out;
        return true;
    }

    // A peer and the CPU's experts cannot skip padded tokens, and a vision tower's rows depend on each other.
    void capture_steps() {
        const bool tower = std::ranges::any_of(graph().ops, [](const Op& op) {
            return std::holds_alternative<op::FullAttention>(op) || std::holds_alternative<op::JoinRows>(op);
        });
        if (tower) return;
        for (const StepShape& shape : shapes_to_capture(capacity(), !traffic_ && !storage_.remote_experts().any())) {
            const StepBuffer buffer(shape, attention_);
            captured_.push_back({buffer, capture(make_pass(buffer, nullptr, Mode::captured), trunk())});
        }
    }

    void capture_draft_passes() {
        for (int last = 0, tokens = 0; last < std::min(most_draft_tokens(), kLongestDraftedRun); last = tokens) {
            tokens = std::min(last < kGemvTokens ? last + 1 : last + kGemvTokens, most_draft_tokens());
            const StepBuffer buffer(draft_shape(tokens), {});
            if (buffer.shape().runs == 0) continue;
            Pass pass = make_draft_pass(buffer, Mode::captured);
            captured_drafts_.push_back({buffer, capture(pass, draft_ops())});
            if (cut_logits_short(pass)) captured_drafts_.back().short_graph = capture(pass, draft_ops());
        }
        if (captured_drafts_.empty()) return;
        // CUDA loads a kernel at its first use, and may first wait for the card, where this rank would be spinning for
        // one that the loading holds up. Capturing op::BeginDraft, which a graph may lack, loads its kernel now.
        capture(make_draft_pass(captured_drafts_[0].buffer, Mode::captured), {trunk().end, draft_ops().first});
    }

    // The usual round: one sequence checks some drafts, and makes as many for the next round.
    void capture_rounds() {
        for (int drafts = 1; drafts < kGemvTokens; ++drafts) {
            const StepBuffer buffer(StepShape::round(drafts), attention_);
            const Captured* const guessing =
                first_holding(captured_drafts_, draft_shape(graph().drafts_blocks() ? 1 + drafts : 1));
            if (!guessing || !first_holding(captured_, buffer.shape())) return;
            Pass step = make_pass(buffer, nullptr, Mode::captured);
            Pass pass = make_draft_pass(guessing->buffer, Mode::captured);
            const auto launch_round = [&] {
                launch(step, trunk());
                launch_drafts(pass, buffer, drafts);
            };
            captured_rounds_.push_back({buffer, capture_launches(stream_, launch_round)});
            if (cut_logits_short(pass)) captured_rounds_.back().short_graph = capture_launches(stream_, launch_round);
        }
    }

    bool may_use_cublas() const { return capacity().tokens >= cublas_tokens(device()); }

    // An op's scratch grows with its tokens for as long as it keeps its kernels, and beyond the GEMV it changes them
    // only after a power of two, or for cuBLAS.
    uint64_t most_scratch() const {
        uint64_t most = 0;
        const auto try_out = [&](const StepShape& shape, bool has_cublas) {
            const StepBuffer buffer(shape, attention_);
            Pass pass = make_pass(buffer, nullptr, Mode::dry);
            pass.has_cublas = has_cublas;
            most = std::max(most, launch(pass, trunk()));
        };
        const auto next = [](int tokens) {
            return tokens < kMostDenseGemvTokens ? tokens + 1 : static_cast<int>(std::bit_ceil(tokens + 1U));
        };
        const Capacity& limits = capacity();
        for (int last = 0, tokens = 0; last < most_draft_tokens(); last = tokens) {
            tokens = std::min(next(last), most_draft_tokens());
            const StepBuffer buffer(draft_shape(tokens), {});
            Pass pass = make_draft_pass(buffer, Mode::dry);
            most = std::max(most, launch(pass, draft_ops()));
            if (cut_logits_short(pass)) most = std::max(most, launch(pass, draft_ops()));
        }
        try_out(StepShape::decode(std::min(limits.tokens, limits.slots)), false);
        for (int tokens = 1; tokens <= limits.tokens; tokens = next(tokens))
            try_out(StepShape::mixed(tokens, limits), false);
        try_out(StepShape::mixed(limits.tokens, limits), false);
        if (may_use_cublas()) try_out(StepShape::mixed(limits.tokens, limits), true);
        return most;
    }

    // Null for a step that is better launched by itself: one without outputs spares the head.
    const Captured* captured_for(const Step& step, const StepShape& shape) const {
        const bool embeds = std::ranges::any_of(step.embeddings, [](const float* row) { return row != nullptr; });
        if (embeds || shape.outputs == 0 || sliced() || op_seconds()) return nullptr;
        return first_holding(captured_, shape);
    }

    // Null unless the step and its draft passes have one graph. A constraint's masks must come between the two.
    const Captured* round_for(const Step& step, const StepShape& shape) const {
        const bool usual = shape == StepShape::round(step.ahead()) && !step.runs[0].is_steered();
        return usual && shape.drafts > 0 && shape.drafts <= std::ssize(captured_rounds_)
                   ? &captured_rounds_[shape.drafts - 1]
                   : nullptr;
    }

    void execute(const Step& whole) override {
        const DeviceScope scope(device().index);
        const bool cuts = overlaps(static_cast<int>(whole.tokens.size())) && !op_seconds();
        const std::vector<Step> halves = cuts ? cut_step(whole, 2) : std::vector<Step>();
        const Step& step = halves.empty() ? whole : halves.back();
        const StepShape shape = StepShape::of(step);
        const Captured* captured = cuts ? nullptr : captured_for(step, shape);
        const Captured* const round = captured ? round_for(step, shape) : nullptr;
        if (round) captured = round;
        const StepBuffer buffer = captured ? captured->buffer : StepBuffer(shape, attention_);
        upload(step, buffer);
        if (halves.size() == 2) look_up_rows(halves[0], std::ssize(step.tokens));
        look_up_rows(step, 0);
        const std::optional<DraftPasses> drafts = prepare_drafts(step);
        if (captured) {
            if (transport_) transport_->start_together(rank_);
            check(cudaGraphLaunch(captured->graph_for(drafts && drafts->short_logits), stream_), "starting a step");
        } else if (halves.size() == 2) {
            launch_halves(halves[0], step, buffer);
        } else {
            launch_uncaptured(step, buffer);
        }
        draw_steered(step, buffer);
        if (drafts && !round)
            launch_drafts(make_draft_pass(drafts->buffer, Mode::direct), buffer, step.ahead(), drafts->graph);
    }

    struct DraftPasses {
        StepBuffer buffer;
        bool short_logits;
        cudaGraphExec_t graph = nullptr;  // of one pass, if that has been captured
    };

    // Uploads the step of the first draft pass, if there is to be one.
    std::optional<DraftPasses> prepare_drafts(const Step& step) {
        if (!plan_draft_pass(step, draft_step_)) return std::nullopt;
        const StepShape shape = StepShape::of(draft_step_);
        const auto is_short = [](const Run& run) { return run.sampling.vocabulary <= kCommonTokens; };
        DraftPasses passes{StepBuffer(shape, {}), std::ranges::all_of(draft_step_.runs, is_short)};
        if (const Captured* captured = first_holding(captured_drafts_, shape)) {
            passes.buffer = captured->buffer;
            passes.graph = captured->graph_for(passes.short_logits);
        }
        uint8_t* const staging = step_staging_.get() + storage_.step_bytes();
        const uint64_t bytes = passes.buffer.write(draft_step_, staging);
        check(cudaMemcpyAsync(storage_.draft_step(), staging, bytes, cudaMemcpyHostToDevice, stream_), "drafting");
        return passes;
    }

    // Queues every draft pass behind the step, so the card never waits for the host.
    void launch_drafts(Pass pass, const StepBuffer& trunk_buffer, int drafts,
                       cudaGraphExec_t one_pass = nullptr) const {
        pass.trunk = trunk_buffer.view(storage_.step());
        const auto launch_alone = [&](size_t op) {  // see draft_pass.h
            const bool overlap = std::exchange(pass.stream.overlap, false);
            pass.launch(op);
            pass.stream.overlap = overlap;
        };
        launch_alone(trunk().end);
        for (int left = graph().drafts_blocks() ? 1 : drafts; left > 0; --left) {
            if (one_pass) {
                check(cudaGraphLaunch(one_pass, stream_), "drafting");
            } else {
                launch_alone(draft_ops().first);
                launch(pass, {draft_ops().first + 1, draft_ops().end});
            }
        }
    }

    void launch_uncaptured(const Step& step, const StepBuffer& buffer) const {
        if (op_seconds() && !sliced()) return run_timed(buffer, step);
        Pass pass = make_pass(buffer, &step, Mode::direct);
        pass.end = op_range().end;
        if (sliced() || (cancellable() && buffer.shape().tokens >= kLongStepTokens)) return launch_paced(pass);
        launch(pass, trunk());
    }

    // Each half in turn runs up to its next sum and starts that exchange, which the other's work then hides.
    void launch_halves(const Step& leading, const Step& last, const StepBuffer& last_buffer) {
        const StepBuffer leading_buffer(StepShape::of(leading), attention_);
        uint8_t* const staging = step_staging_.get() + staging_bytes() - storage_.step_bytes();
        const auto make_half = [&](const StepBuffer& buffer, const Step& step, int first_looked_up) {
            Pass pass = make_pass(buffer, &step, Mode::direct);
            pass.first_looked_up = first_looked_up;
            return OverlappedHalf(std::move(pass));
        };
        const auto after_last = static_cast<int>(last.tokens.size());
        OverlappedHalf second = make_half(last_buffer, last, 0);
        OverlappedHalf first = storage_.in_leading_half([&] {
            check(cudaMemcpyAsync(storage_.step(), staging, leading_buffer.write(leading, staging),
                                  cudaMemcpyHostToDevice, stream_),
                  "starting a step");
            return make_half(leading_buffer, leading, after_last);
        });
        for (bool goes_on = true; goes_on;) {
            pace();
            storage_.in_leading_half([&] { return first.run_to_next_sum(); });
            goes_on = second.run_to_next_sum();
        }
    }

    // The step's own sampler has passed over the steered runs. The host makes their masks while the card computes the
    // logits, and queues them and a second launch of the sampler behind the step.
    void draw_steered(const Step& step, const StepBuffer& buffer) const {
        if (!steering_.size() || std::ranges::none_of(step.runs, &Run::is_steered)) return;
        KERF_ASSERT(!sliced() && std::holds_alternative<op::Sample>(graph().ops[trunk().end - 1]));
        const uint64_t bytes = write_steering(step, sampled_width(), steering_staging_.get(), steering_.at(0));
        check(cudaMemcpyAsync(steering_.at(0), steering_staging_.get(), bytes, cudaMemcpyHostToDevice, stream_),
              "copying token masks");
        Pass pass = make_pass(buffer, &step, Mode::direct);
        pass.stream.overlap = false;  // only a kernel can be overlapped, and these follow a copy
        pass.steering = steering_.at<DrawSteering>(0);
        pass.launch(trunk().end - 1);
    }

    // Once the last step has been waited for, this one is queued behind the taking back of its drafts.
    void upload(const Step& step, const StepBuffer& buffer) {
        if (std::exchange(staging_is_busy_, true)) check(cudaStreamSynchronize(stream_), "computing");
        const uint64_t bytes = buffer.write(step, step_staging_.get());
        check(cudaMemcpyAsync(storage_.step(), step_staging_.get(), bytes, cudaMemcpyHostToDevice, stream_),
              "starting a step");
    }

    // It follows `upload`, which has waited for the last step's use of this memory.
    void look_up_rows(const Step& step, int64_t first_row) {
        for (const op::Lookup* op : lookups_)
            look_up(*op->table, step.tokens, storage_.looked_up(op->out) + first_row * op->table->inputs(),
                    *lookup_threads_);
        for (NgramReader& reader : ngrams_)
            reader.read(step, *lookup_threads_,
                        storage_.looked_up(reader.value()) + first_row * graph().values[reader.value()].width);
    }

    void synchronize() const {
        if (transport_) return transport_->finish(rank_);
        check(cudaStreamSynchronize(stream_), "computing");
    }

    // What is in the stream cannot be taken back, so a long step that may be cancelled goes in a few ops at a time. The
    // host waits for the batch before the last, so that the card never runs dry.
    void pace() const {
        if (!cancellable()) return;
        transport_ ? transport_->await(paced_) : check(cudaEventSynchronize(paced_.get()), "computing");
        check(cudaEventRecord(paced_.get(), stream_), "computing");
        throw_if_cancelled();
    }

    void launch_paced(Pass& pass) const {
        for (size_t i = op_range().first; i < op_range().end; ++i) {
            if (i % kPacedOps == 0) pace();
            pass.launch(i);
        }
    }

    Pass make_pass(const StepBuffer& buffer, const Step* step, Mode mode) const {
        const bool relayed = traffic_ && mode == Mode::direct;
        const bool overlap = device().dependent_launch && !relayed;
        return {.program = *this,
                .storage = storage_,
                .buffer = buffer,
                .step = step,
                .view = buffer.view(storage_.step()),
                .stream = {.handle = stream_,
                           .device = device().index,
                           .multiprocessors = device().multiprocessors,
                           .shared_memory = device().shared_memory,
                           .overlap = overlap,
                           .dry = mode == Mode::dry},
                .has_cublas = cublas_ != nullptr,
                .cublas = cublas_.get(),
                .link = traffic_ ? traffic_->rank.link.get() : nullptr,
                .transport = transport_,
                .spins = mode == Mode::captured,
                .watched = mode == Mode::captured ? &watched_ : nullptr,
                .watched_place = transport_ ? transport_->watched_place(rank_) : nullptr,
                .end = trunk().end};
    }

    Pass make_draft_pass(const StepBuffer& buffer, Mode mode) const {
        Pass pass = make_pass(buffer, nullptr, mode);
        pass.view = buffer.view(storage_.draft_step());
        pass.drafts = true;
        pass.link = nullptr;  // this rank drafts alone
        return pass;
    }

    // Returns the scratch that the busiest op took.
    uint64_t launch(Pass& pass, OpRange ops) const {
        auto* timestamp = ops.first == 0 ? reinterpret_cast<uint64_t*>(timestamps_.get()) : nullptr;
        if (timestamp) launch_timestamp(pass.stream, timestamp++);
        for (size_t i = ops.first; i < ops.end; ++i) {
            pass.launch(i);
            if (timestamp) launch_timestamp(pass.stream, timestamp++);
        }
        return pass.scratch_peak;
    }

    // Captured afresh, so that the host's launching stays out of the times. Kernels still overlap as they otherwise do.
    // What a rank exchanges by the copy engines cannot be captured.
    void run_timed(const StepBuffer& buffer, const Step& step) const {
        Executable timed;
        if (transport_ && (!transport_->spins() || buffer.shape().tokens > kGemvTokens)) {
            Pass pass = make_pass(buffer, &step, Mode::direct);
            launch(pass, trunk());
        } else {
            timed = capture(make_pass(buffer, &step, Mode::captured), trunk());
            if (transport_) transport_->start_together(rank_);
            check(cudaGraphLaunch(timed.get(), stream_), "starting a step");
        }
        synchronize();
        std::vector<uint64_t> clock(trunk().end + 1);
        copy(clock.data(), timestamps_.get(), clock.size() * sizeof(uint64_t));
        for (size_t op = 0; op + 1 < clock.size(); ++op)
            (*op_seconds())[op] += 1e-9 * static_cast<double>(clock[op + 1] - clock[op]);
    }

    Executable capture(Pass pass, OpRange ops) const {
        return capture_launches(stream_, [&] { launch(pass, ops); });
    }

    std::vector<StateArray> state_arrays() const override {
        std::vector<StateArray> arrays = storage_.state_arrays();
        for (const NgramReader& reader : ngrams_) arrays.push_back(reader.state_array());
        return arrays;
    }

    void copy(void* to, const void* from, size_t bytes) const override {
        const DeviceScope scope(device().index);
        copy_now(to, from, bytes, stream_);
        std::this_thread::sleep_for(std::chrono::duration<double>(static_cast<double>(bytes) * device().link_throttle));
    }

    void copy_on_device(void* to, const void* from, size_t bytes) const override {
        const DeviceScope scope(device().index);
        check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "copying");
    }

    const std::vector<AttentionGeometry> attention_;
    Storage storage_;
    Region workspace_, steering_;
    std::optional<Traffic> traffic_;      // of a rank of a tensor split
    CardTransport* transport_ = nullptr;  // the graph's link owns it
    int rank_ = 0;
    std::unordered_set<ValueId> watched_;
    OwnedStream own_stream_;  // unless the transport provides one
    cudaStream_t stream_ = nullptr;
    PinnedMemory step_staging_, steering_staging_;
    bool staging_is_busy_ = false;
    std::unique_ptr<Cublas> cublas_;
    std::vector<Captured> captured_, captured_drafts_, captured_rounds_;  // the last by their drafts, from 1
    Step draft_step_;
    std::vector<const op::Lookup*> lookups_;
    std::vector<NgramReader> ngrams_;
    std::unique_ptr<ThreadPool> lookup_threads_;
    OwnedEvent paced_;
    DeviceMemory timestamps_;
};

}  // namespace

std::unique_ptr<Program> compile(Graph fused, const Device& device, const Capacity& capacity) {
    return std::make_unique<CudaProgram>(std::move(fused), device, capacity);
}

}  // namespace kerf::cuda
