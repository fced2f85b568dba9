#include "ggml/cuda/backend.h"

#include <algorithm>

#include "ggml/cuda/gemm/products.h"
#include "ggml/cuda/link/transport.h"
#include "ggml/cuda/step_buffer.h"

namespace kerf::cuda {
namespace {

constexpr size_t kLongStepTokens = 128, kPacedOps = 8;

// One token for each of a few sequences: the steps that are captured.
Step decode_step(int sequences) {
    Step step{{}, std::vector<int>(sequences)};
    for (int slot = 0; slot < sequences; ++slot) step.runs.push_back({slot, 0, 1, 1});
    return step;
}

bool is_decode_step(const Step& step) {
    return std::ranges::all_of(step.runs, [](const Run& run) { return run.length == 1 && run.outputs == 1; }) &&
           std::ranges::all_of(step.embeddings, [](const float* row) { return row == nullptr; });
}

enum class Mode : uint8_t { dry, direct, captured };

class CudaProgram final : public Program {
public:
    CudaProgram(Graph fused, const Device& card, const Capacity& limits)
        : Program(std::move(fused), card, limits),
          storage_(graph(), capacity(), sampled_width()),
          traffic_(Traffic::of(graph())) {
        // An op's scratch grows with its rows as long as it keeps its kernel, and beyond a few tokens it never shrinks.
        uint64_t scratch = scratch_for(limits.tokens);
        for (int tokens = 1; tokens <= std::min(limits.tokens, kGemvTokens); ++tokens)
            scratch = std::max(scratch, scratch_for(tokens));
        storage_.reserve_scratch(scratch);
        if (limits.tokens >= kCublasTokens) workspace_.add(Cublas::kWorkspaceBytes);
    }

    ~CudaProgram() override {
        if (stream_) cudaStreamSynchronize(stream_);
    }

    Footprint footprint() const override {
        Footprint footprint = storage_.footprint();
        footprint.scratch += workspace_.size();
        footprint.host += storage_.step_bytes();
        if (traffic_) footprint += traffic_->footprint();
        return footprint;
    }

    std::vector<Placement> placements() const override {
        std::unordered_map<WeightPtr, std::pair<std::string, std::string>> kernels;  // and why it is not a faster one
        const Step step = decode_step(1);
        Pass pass = make_pass(step, Mode::dry);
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
        for (const WeightPtr& weight : graph().weights()) {
            const PackedWeight& packed = storage_.packed(weight);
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
        } else {
            own_stream_ = create_stream();
            stream_ = own_stream_.get();
        }
        step_staging_ = allocate_pinned(storage_.step_bytes());
        storage_.load(device(), stream_, progress);
        if (workspace_.size()) {
            workspace_.allocate("cuBLAS");
            cublas_ = Cublas::open(stream_, workspace_.at(0));
        }
        if (transport_ && !transport_->spins()) return;  // events between ranks cannot be captured
        const Capacity& limits = capacity();
        for (int sequences = 1; sequences <= std::min({limits.slots, limits.tokens, limits.outputs, kGemvTokens});
             ++sequences)
            captured_.push_back(capture(decode_step(sequences)));
    }

    void finish() override {
        const DeviceScope scope(device().index);
        synchronize();
        storage_.remote_experts().check_mail();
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
        std::copy_n(storage_.value(value), rows.size(), rows.data());
    }

    void write_history(int slot, std::span<const uint16_t> history) override {
        KERF_ASSERT(slot >= 0 && slot < capacity().slots && std::ssize(history) == sampled_width());
        copy(storage_.history() + slot * history.size(), history.data(), history.size_bytes());
    }

    bool time_ops(std::vector<double>* seconds) override {
        if (traffic_) return false;
        const DeviceScope scope(device().index);
        op_seconds_ = seconds;
        timestamps_ = seconds ? allocate(sizeof(uint64_t) * (graph().ops.size() + 1), "timing") : nullptr;
        return true;
    }

private:
    void execute(const Step& step) override {
        const DeviceScope scope(device().index);
        check(cudaStreamSynchronize(stream_), "computing");  // the staging buffer is free again
        const uint64_t bytes = StepBuffer(step).write(step, step_staging_.get());
        check(cudaMemcpyAsync(storage_.step(), step_staging_.get(), bytes, cudaMemcpyHostToDevice, stream_),
              "starting a step");
        const bool whole = !sliced();
        if (whole && op_seconds_) {
            run_timed(step);
        } else if (whole && step.runs.size() <= captured_.size() && is_decode_step(step)) {
            if (transport_) transport_->start_together(rank_);
            check(cudaGraphLaunch(captured_[step.runs.size() - 1].get(), stream_), "starting a step");
        } else if (!whole || (cancellable() && step.tokens.size() >= kLongStepTokens)) {
            launch_paced(step);
        } else {
            launch_all(step, Mode::direct);
        }
    }

    void synchronize() const {
        if (transport_) return transport_->finish(rank_);
        check(cudaStreamSynchronize(stream_), "computing");
    }

    // What is in the stream cannot be taken back, so a long step that may be cancelled goes in a few ops at a time.
    void launch_paced(const Step& step) const {
        Pass pass = make_pass(step, Mode::direct);
        for (size_t i = op_range().first; i < op_range().end; ++i) {
            if (i % kPacedOps == 0) {
                synchronize();
                throw_if_cancelled();
            }
            pass.launch(i);
        }
    }

    Pass make_pass(const Step& step, Mode mode) const {
        const bool relayed = traffic_ && mode == Mode::direct;
        const bool overlap = device().dependent_launch && step.tokens.size() <= kGemvTokens && !relayed;
        return {*this,
                storage_,
                step,
                StepBuffer(step).view(storage_.step()),
                {stream_, device().index, overlap, mode == Mode::dry},
                cublas_.get(),
                traffic_.has_value(),
                transport_,
                mode == Mode::captured};
    }

    // Returns the scratch that the busiest op took.
    uint64_t launch_all(const Step& step, Mode mode) const {
        Pass pass = make_pass(step, mode);
        auto* timestamp = reinterpret_cast<uint64_t*>(timestamps_.get());
        if (timestamp) launch_timestamp(pass.stream, timestamp++);
        for (size_t i = 0; i < graph().ops.size(); ++i) {
            pass.launch(i);
            if (timestamp) launch_timestamp(pass.stream, timestamp++);
        }
        return pass.scratch_peak;
    }

    // Captured afresh, so that the host's launching stays out of the times. Kernels still overlap as they otherwise do.
    void run_timed(const Step& step) const {
        const Executable timed = capture(step);
        check(cudaGraphLaunch(timed.get(), stream_), "starting a step");
        std::vector<uint64_t> clock(graph().ops.size() + 1);
        copy(clock.data(), timestamps_.get(), clock.size() * sizeof(uint64_t));
        op_seconds_->resize(graph().ops.size());
        for (size_t op = 0; op + 1 < clock.size(); ++op)
            (*op_seconds_)[op] += 1e-9 * static_cast<double>(clock[op + 1] - clock[op]);
    }

    uint64_t scratch_for(int tokens) const {
        return launch_all({{{0, 0, tokens, std::min(tokens, capacity().outputs)}}, std::vector<int>(tokens)},
                          Mode::dry);
    }

    Executable capture(const Step& step) const {
        cudaGraph_t recorded = nullptr;
        check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capturing a step");
        try {
            launch_all(step, Mode::captured);
        } catch (...) {
            if (cudaStreamEndCapture(stream_, &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
            throw;
        }
        check(cudaStreamEndCapture(stream_, &recorded), "capturing a step");
        const OwnedGraph owner(recorded);
        cudaGraphExec_t instance = nullptr;
        check(cudaGraphInstantiateWithFlags(&instance, recorded, 0), "capturing a step");
        Executable executable(instance);
        check(cudaGraphUpload(instance, stream_), "capturing a step");
        return executable;
    }

    std::vector<StateArray> state_arrays() const override { return storage_.state_arrays(); }

    void copy(void* to, const void* from, size_t bytes) const override {
        const DeviceScope scope(device().index);
        copy_now(to, from, bytes, stream_);
    }

    Storage storage_;
    Region workspace_;
    std::optional<Traffic> traffic_;      // of a rank of a tensor split
    CardTransport* transport_ = nullptr;  // the graph's link owns it
    int rank_ = 0;
    OwnedStream own_stream_;  // unless the transport provides one
    cudaStream_t stream_ = nullptr;
    PinnedMemory step_staging_;
    std::unique_ptr<Cublas> cublas_;
    std::vector<Executable> captured_;  // by the number of sequences, less one
    std::vector<double>* op_seconds_ = nullptr;
    DeviceMemory timestamps_;
};

}  // namespace

std::unique_ptr<Program> compile(Graph fused, const Device& device, const Capacity& capacity) {
    return std::make_unique<CudaProgram>(std::move(fused), device, capacity);
}

}  // namespace kerf::cuda
