#include "ggml/program.h"

#include <algorithm>

#include "ggml/base/error.h"
#include "ggml/base/numeric.h"

namespace kerf {

Program::Program(Graph graph, Device device, const Capacity& capacity)
    : graph_(std::move(graph)), device_(std::move(device)), capacity_(capacity) {
    for (const Op& op : graph_.ops)
        if (const auto* embed = std::get_if<op::Embed>(&op))
            embedded_tokens_ = std::min(embedded_tokens_, embed->table->rows());
}

int Program::sampled_width() const {
    for (const Op& op : graph_.ops)
        if (const auto* sample = std::get_if<op::Sample>(&op)) return graph_.values[sample->logits].width;
    return 0;
}

void Program::check_transfer(ValueId id, size_t floats) const {
    const Value& value = graph_.values.at(id);
    const size_t rows = value.rows == Rows::tokens ? capacity_.tokens : capacity_.outputs;
    KERF_ASSERT(value.external && floats <= rows * value.width);
}

void Program::run(const Step& step) {
    for (const int token : step.tokens)
        if (token < 0 || token >= embedded_tokens_)
            throw Error(Status::invalid_argument, "token id {} is outside the model's vocabulary, 0 to {}", token,
                        embedded_tokens_ - 1);
    std::vector<bool> busy(capacity_.slots);
    int tokens = 0;
    for (const Run& run : step.runs) {
        KERF_ASSERT(run.slot >= 0 && run.slot < capacity_.slots && !busy[run.slot]);
        KERF_ASSERT(run.start >= 0 && run.length > 0 && run.length <= capacity_.context - run.start);
        KERF_ASSERT(run.outputs >= 0 && run.outputs <= run.length);
        const size_t pages = ceil_div(run.start + run.length, kPageTokens);
        KERF_ASSERT(run.pages.size() >= pages);
        for (const int page : run.pages.first(pages)) KERF_ASSERT(page >= 0 && page < capacity_.pages);
        busy[run.slot] = true;
        tokens += run.length;
    }
    KERF_ASSERT(tokens > 0 && tokens <= capacity_.tokens && step.tokens.size() == static_cast<size_t>(tokens));
    KERF_ASSERT(step.outputs() <= capacity_.outputs);
    execute(step);
}

}  // namespace kerf
