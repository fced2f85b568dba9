// A card's plan is a guarantee: it is what gets allocated, and running out of memory loses nothing.
#include <cuda_runtime_api.h>

#include <iostream>
#include <map>
#include <mutex>
#include <thread>

#include "ggml/cuda/device/driver.h"
#include "tests/ggml/backends.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/support/support.h"

namespace {

class Ledger {
public:
    template <class Allocate>
    cudaError_t allocate(void** memory, size_t bytes, Allocate really) {
        const std::lock_guard lock(mutex_);
        if (++calls == failing_call || bytes > largest) return cudaErrorMemoryAllocation;
        const cudaError_t result = really();
        if (result == cudaSuccess) held_[*memory] = bytes;
        return result;
    }

    void release(void* memory) {
        const std::lock_guard lock(mutex_);
        held_.erase(memory);
    }

    uint64_t bytes() const {
        uint64_t sum = 0;
        for (const auto& [memory, size] : held_) sum += size;
        return sum;
    }

    int calls = 0, failing_call = 0;
    size_t largest = SIZE_MAX;

private:
    std::mutex mutex_;
    std::map<void*, size_t> held_;
};

Ledger on_card, pinned;

}  // namespace

extern "C" {

cudaError_t __real_cudaMalloc(void** memory, size_t bytes);
cudaError_t __real_cudaHostAlloc(void** memory, size_t bytes, unsigned flags);
cudaError_t __real_cudaFree(void* memory);
cudaError_t __real_cudaFreeHost(void* memory);

cudaError_t __wrap_cudaMalloc(void** memory, size_t bytes) {
    return on_card.allocate(memory, bytes, [&] { return __real_cudaMalloc(memory, bytes); });
}

cudaError_t __wrap_cudaHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return pinned.allocate(memory, bytes, [&] { return __real_cudaHostAlloc(memory, bytes, flags); });
}

cudaError_t __wrap_cudaFree(void* memory) {
    on_card.release(memory);
    return __real_cudaFree(memory);
}

cudaError_t __wrap_cudaFreeHost(void* memory) {
    pinned.release(memory);
    return __real_cudaFreeHost(memory);
}

}  // extern "C"

namespace kerf::test {
namespace {

// Steps are long enough to be cut in halves, and for fetching the experts that are in RAM.
constexpr Capacity kCapacity{.tokens = 256, .outputs = 2, .slots = 2, .context = 640, .pages = 20};

int64_t free_on_card() {
    size_t free = 0, total = 0;
    EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
    return static_cast<int64_t>(free);
}

class CardMemory : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        Device card;
        require_card(card);
        if (IsSkipped() || HasFailure()) return;
        const std::vector<double> shares(GetParam().starts_with("two_ranks") ? 2 : 1, 1);
        partition_ = tensor_split(*model_, card, shares);
        partition_.thresholds.overlap_tokens = 128;
        if (!GetParam().ends_with("experts_in_ram")) return;
        for (const ModelSizes::Layer& layer : model_->info().sizes.layers)
            partition_.expert_layers += layer.routed_experts > 0;
        partition_.expert_device = static_cast<int>(shares.size());
        partition_.devices.push_back(cpu_device());
    }

    void TearDown() override {
        on_card.failing_call = pinned.failing_call = 0;
        pinned.largest = SIZE_MAX;
    }

    Footprint planned_for_cards(const Capacity& capacity = kCapacity) const {
        const CompiledSplit compiled = compile_split(model_->split(partition_).split, capacity);
        Footprint sum;
        for (const std::vector<const Program*>& parts : compiled.parts)
            for (const Program* part : parts)
                if (part->device().kind == Device::cuda) sum += part->footprint();
        return sum;
    }

    const Fixture fixture_{"qwen3_5_moe"};
    const std::unique_ptr<Model> model_ = fixture_.describe();
    Partition partition_;
};

INSTANTIATE_TEST_SUITE_P(, CardMemory,
                         testing::Values("one_rank", "two_ranks", "experts_in_ram", "two_ranks_and_experts_in_ram"),
                         [](const auto& placement) { return placement.param + "_cuda"; });

TEST_P(CardMemory, IsAllocatedAsPlannedAndAFullContextTakesNoMore) {
    const Footprint planned = planned_for_cards();
    const int64_t free_before = free_on_card();
    const auto beside_the_plan = [&] {
        return bytes_text(std::max<int64_t>(free_before - free_on_card() - static_cast<int64_t>(planned.total()), 0));
    };
    SplitModel split = model_->split(partition_);
    Runner runner(split.split, kCapacity);
    EXPECT_EQ(on_card.bytes(), planned.total());
    EXPECT_EQ(pinned.bytes(), planned.host);
    const std::string once_loaded = beside_the_plan();

    const int calls = on_card.calls + pinned.calls;
    std::vector<int> steps = {256, 256, 64, 7};
    steps.resize(steps.size() + kCapacity.context - 583, 1);
    for (const int length : steps) {
        const std::vector<float> drawn = runner.step({{0, length, 1}}, {}, {&split.split.whole, split.sampled});
        ASSERT_GE(drawn.at(0), 0);
    }
    EXPECT_EQ(on_card.calls + pinned.calls, calls);
    std::cout << "Beside the plan, the driver and cuBLAS took " << once_loaded << " on loading and "
              << beside_the_plan() << " by the end of the context\n";
}

TEST_P(CardMemory, ForDraftsAndTheirHeadIsInThePlan) {
    const Footprint plain = planned_for_cards();
    Capacity capacity = kCapacity;
    capacity.drafts = 15;
    capacity.outputs += capacity.drafts;
    partition_.draft_head = true;
    const Footprint planned = planned_for_cards(capacity);
    EXPECT_GT(planned.weights, plain.weights);
    EXPECT_GT(planned.cache, plain.cache);
    const Runner runner(model_->split(partition_).split, capacity);
    EXPECT_EQ(on_card.bytes(), planned.total());
    EXPECT_EQ(pinned.bytes(), planned.host);
}

TEST_P(CardMemory, ThatRunsOutAtAnyAllocationGivesAnErrorAndLeaksNothing) {
    for (Ledger* ledger : {&on_card, &pinned}) {
        int failures = 0;
        for (bool failed = true; failed; failures += failed) {
            ledger->failing_call = ledger->calls + failures + 1;
            std::string told;
            try {
                // A link that cannot open its first route takes the next, experts stay unpinned, and both say so.
                told = join(Runner(model_->split(partition_).split, kCapacity).program().warnings(), "\n");
            } catch (const Error& error) {
                EXPECT_TRUE(error.status() == Status::out_of_memory || error.status() == Status::device);
                told = error.what();
            }
            failed = ledger->calls >= ledger->failing_call;
            EXPECT_EQ(told.find("out of memory") != std::string::npos, failed) << told;
            ASSERT_EQ(on_card.bytes() + pinned.bytes(), 0U) << told;
        }
        ledger->failing_call = 0;
        EXPECT_GE(failures, 3);
    }
}

// As under WSL2, which pins small blocks and refuses large ones.
TEST_P(CardMemory, ThatCannotBePinnedCostsOnlySpeed) {
    pinned.largest = 64 << 20;
    const std::string told = join(Runner(model_->split(partition_).split, kCapacity).program().warnings(), "\n");
    EXPECT_EQ(told.find("cannot be pinned") != std::string::npos, partition_.expert_layers > 0) << told;
    EXPECT_LT(worst_error(logits_of(*model_, partition_, fixture_.tokens, {70, 1, 9, 3}), fixture_.logits,
                          model_->info().vocabulary),
              kTunedTolerance);
}

// Going back to a device, and not to the thread's context, would open cuda:0 on every thread.
TEST_P(CardMemory, LeavesAThreadWithoutAContext) {
    std::jthread([&] {
        logits_of(*model_, partition_, fixture_.tokens, {80, 1, 2});
        CUcontext context = nullptr;
        EXPECT_EQ(cuda::driver().get_context(&context), CUDA_SUCCESS);
        EXPECT_EQ(context, nullptr);
    }).join();
}

// The layers' experts take turns in one buffer, in the first step, and the later ones go by mail.
TEST_P(CardMemory, HoldsWhatEachOpNeedsInTime) {
    EXPECT_LT(worst_error(logits_of(*model_, partition_, fixture_.tokens, {70, 1, 9, 3}), fixture_.logits,
                          model_->info().vocabulary),
              kTunedTolerance);
}

}  // namespace
}  // namespace kerf::test
