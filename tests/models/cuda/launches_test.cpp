// What the host asks of the card for a round of drafts.
#include <cuda_runtime_api.h>

#include <atomic>

#include "tests/ggml/backends.h"
#include "tests/models/fixture.h"
#include "tests/models/synthetic.h"

namespace {

std::atomic<int> graphs = 0, kernels = 0;

}  // namespace

extern "C" {

cudaError_t __real_cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t __real_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments);

cudaError_t __wrap_cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    ++graphs;
    return __real_cudaGraphLaunch(graph, stream);
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
    ++kernels;
    return __real_cudaLaunchKernelExC(config, kernel, arguments);
}

}  // extern "C"

namespace kerf::test {
namespace {

class CardLaunches : public testing::Test {
protected:
    void SetUp() override { require_card(card_); }

    Device card_;
};

TEST_F(CardLaunches, ARoundIsOneGraphAndOneKernelTakesItsDraftsBack) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5_moe").describe();
    Partition partition = tensor_split(*model, card_, {1});
    partition.draft_head = true;
    const SplitModel split = model->split(partition);
    const Capacity capacity{.tokens = 16, .outputs = 8, .slots = 1, .context = 64, .pages = 1, .drafts = 7};
    const std::unique_ptr<Program> program = compile_split(split.split, capacity).program;
    program->load({});
    const int page = 0;
    for (const int drafts : {1, 3, 7}) {
        const Step round{
            {{.length = 1 + drafts, .outputs = 1 + drafts, .pages = {&page, 1}, .drafts = drafts, .ahead = drafts}},
            std::vector<int>(1 + drafts, 5)};
        graphs = kernels = 0;
        program->run(round);
        program->finish();
        EXPECT_EQ(graphs, 1) << drafts;
        EXPECT_EQ(kernels, 0) << drafts;
        program->keep_drafts(round, std::vector{1});
        EXPECT_EQ(kernels, 1) << drafts;
    }
}

}  // namespace
}  // namespace kerf::test
