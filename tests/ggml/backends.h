// Running one graph on each backend.
#pragma once

#include <gtest/gtest.h>

#include <map>

#include "ggml/check/row_errors.h"
#include "ggml/graph/ops.h"
#include "ggml/multi/split_program.h"

namespace kerf::test {

// For SetUp: gives the first card, or skips the test if the machine has none. A card that kerf cannot use fails it.
void require_card(Device& card);

// The parameter is "scalar", "cuda", "cuda_int8" or a CPU instruction set. Tests skip where that is absent.
class BackendTest : public ::testing::TestWithParam<std::string> {
protected:
    void SetUp() override;
    const Device& device() const { return device_; }

private:
    Device device_;
};

// Instantiate these once in each test program, with KERF_INSTANTIATE_BACKENDS.
class EveryBackend : public BackendTest {};
class TunedBackend : public BackendTest {};

std::vector<std::string> backend_names(bool with_scalar);

#define KERF_INSTANTIATE_BACKENDS(Suite, with_scalar)                                                \
    INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::kerf::test::backend_names(with_scalar)), \
                             [](const auto& backend) { return backend.param; })

// A loaded program, with the bookkeeping of positions and pages. Each slot's pages are scattered over the pool.
class Runner {
public:
    struct Feed {
        int slot = 0, length = 0;
        int outputs = -1;  // all
        Sampling sampling;
        Steering steering;
        std::vector<int> expiring;
        int drafts = 0;
    };
    using Inputs = std::map<ValueId, std::span<const float>>;

    // The pool is sized here, for `slots` sequences of `context` tokens.
    Runner(const Graph& graph, const Device& device, Capacity capacity);
    Runner(const Split& split, Capacity capacity);

    // One step. `result` is filled with NaN beforehand, so that whatever a kernel leaves unwritten shows.
    std::vector<float> step(const std::vector<Feed>& feeds, const Inputs& inputs, Tensor result,
                            std::vector<int> tokens = {});

    // After a step with drafts: how many of each feed's stay.
    void keep_drafts(const std::vector<int>& kept);

    void restart(int slot) { positions_[slot] = 0; }
    Program& program() { return *program_; }

private:
    explicit Runner(Capacity& capacity);  // sets its pages

    std::unique_ptr<Program> program_;
    std::vector<std::vector<int>> pages_;
    std::vector<int> positions_;
    Step step_;  // the last
};

// Runs one sequence through a graph, in steps of the given lengths, and returns the rows of `result` from all of them.
// `inputs` and `tokens` cover the whole sequence.
std::vector<float> run_sequence(const Device& device, Tensor result, const std::vector<int>& steps,
                                const Runner::Inputs& inputs, const std::vector<int>& tokens = {},
                                CacheType cache = CacheType::f16);

}  // namespace kerf::test
