#include "tests/ggml/backends.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/cpu/backend.h"

namespace kerf::test {

std::vector<std::string> backend_names(bool with_scalar) {
    std::vector<std::string> names = cpu::instruction_sets();
    if (with_scalar) names.insert(names.begin(), "scalar");
    names.emplace_back("cuda");
    return names;
}

void require_card(Device& card) {
    const std::vector<Device> cards = cuda_devices();
    if (cards.empty()) GTEST_SKIP() << "no NVIDIA GPU";
    if (!KERF_CUDA) GTEST_SKIP() << "this build was configured without CUDA";
    ASSERT_EQ(cards[0].unusable, "");
    card = cards[0];
}

void BackendTest::SetUp() {
    if (GetParam() == "scalar") {
        device_ = scalar_device();
    } else if (GetParam().starts_with("cuda")) {
        require_card(device_);
        device_.int8_activations = GetParam() == "cuda_int8";
    } else {
        device_ = cpu_device();
        device_.instruction_set = GetParam();
    }
}

Runner::Runner(Capacity& capacity) : pages_(capacity.slots), positions_(capacity.slots) {
    capacity.pages = ceil_div(capacity.context, kPageTokens) * capacity.slots;
    for (int page = capacity.pages - 1; page >= 0; --page) pages_[page % capacity.slots].push_back(page);
}

Runner::Runner(const Graph& graph, const Device& device, Capacity capacity) : Runner(capacity) {
    program_ = compile(graph, device, capacity);
    program_->load({});
}

Runner::Runner(const Split& split, Capacity capacity) : Runner(capacity) {
    program_ = compile_split(split, capacity).program;
    program_->load({});
}

std::vector<float> Runner::step(const std::vector<Feed>& feeds, const Inputs& inputs, Tensor result,
                                std::vector<int> tokens) {
    Step& step = step_ = {{}, std::move(tokens)};
    size_t count = 0;
    for (const auto& [slot, length, outputs, sampling, steering, expiring, drafts] : feeds) {
        step.runs.push_back({slot, positions_[slot], length, outputs < 0 ? length : outputs, pages_[slot], sampling,
                             steering, expiring, drafts});
        positions_[slot] += length;
        count += length;
    }
    step.tokens.resize(count);
    if (result.graph->values[result.id].rows == Rows::outputs) count = step.outputs();
    std::vector<float> rows(count * result.width(), NAN);
    program_->write(result.id, rows);
    for (const auto& [value, data] : inputs) program_->write(value, data);
    program_->run(step);
    program_->read(result.id, rows);
    return rows;
}

void Runner::keep_drafts(const std::vector<int>& kept) {
    program_->keep_drafts(step_, kept);
    for (size_t run = 0; run < kept.size(); ++run)
        positions_[step_.runs[run].slot] -= step_.runs[run].drafts - kept[run];
}

std::vector<float> run_sequence(const Device& device, Tensor result, const std::vector<int>& steps,
                                const Runner::Inputs& inputs, const std::vector<int>& tokens, CacheType cache) {
    const int longest = *std::max_element(steps.begin(), steps.end());
    const int context = std::accumulate(steps.begin(), steps.end(), 0);
    Runner runner(*output(result).graph, device,
                  {.tokens = longest, .outputs = longest, .context = context, .cache = cache});
    std::vector<float> all;
    int start = 0;
    for (const int length : steps) {
        Runner::Inputs piece;
        for (const auto& [value, data] : inputs) {
            const size_t width = result.graph->values[value].width;
            piece[value] = data.subspan(start * width, length * width);
        }
        std::vector<int> ids;
        if (!tokens.empty()) ids.assign(tokens.begin() + start, tokens.begin() + start + length);
        const std::vector<float> rows = runner.step({{0, length}}, piece, result, ids);
        all.insert(all.end(), rows.begin(), rows.end());
        start += length;
    }
    return all;
}

}  // namespace kerf::test
