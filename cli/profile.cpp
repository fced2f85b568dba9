#include "cli/profile.h"

#include <array>
#include <cmath>
#include <unordered_map>

#include "cli/names.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

constexpr std::array kOpNames = {"embed",         "rms_norm",       "linear",          "rope",         "attention",
                                 "causal_conv",   "gated_delta",    "route",           "experts",      "add",
                                 "gate",          "select_outputs", "sample",          "all_reduce",   "gather",
                                 "collect",       "answer",         "layer_norm",      "pointwise",    "full_attention",
                                 "join_rows",     "previous_row",   "begin_draft",     "end_draft",    "block_conv",
                                 "candidates",    "end_block",      "lookup",          "slice",        "select_blocks",
                                 "write_streams", "read_streams",   "project_streams", "gate_streams", "embed_ngrams"};
static_assert(kOpNames.size() == std::variant_size_v<Op>);

std::string label(const Op& op) {
    const auto* linear = std::get_if<op::Linear>(&op);
    if (!linear) return kOpNames[op.index()];
    const std::string first = without_indices(linear->parts[0].projection.weight->name());
    return linear->parts.size() == 1 ? first : text("{} and {} more", first, linear->parts.size() - 1);
}

// The weights that an op reads in one step. Experts count as often as even routing would choose them.
double weight_bytes(const Op& op, const Graph& graph, const std::unordered_map<WeightPtr, uint64_t>& sizes,
                    int tokens) {
    if (std::holds_alternative<op::Embed>(op)) return 0;
    const auto* experts = std::get_if<op::Experts>(&op);
    const size_t routed = experts && !experts->ticket ? experts->experts.size() : 0;
    const double chosen =
        routed ? 1 - std::pow(1 - graph.values[experts->ids].width / static_cast<double>(routed), tokens) : 0;
    double bytes = 0;
    size_t index = 0;
    for (const WeightPtr& weight : weights_of(op))
        bytes += static_cast<double>(sizes.at(weight)) * (index++ < 3 * routed ? chosen : 1);
    return bytes;
}

struct Line {
    std::string label;
    int calls = 0;
    double seconds = 0, bytes = 0;

    std::vector<std::string> cells(double bandwidth) const {
        std::vector<std::string> row = {label, std::to_string(calls), text("{:.1f}", 1e6 * seconds / calls),
                                        text("{:.3f}", 1e3 * seconds)};
        if (bytes > 0) row.insert(row.end(), {text("{:.1f}", bytes / 1e6), text("{:.1f}", bytes / seconds / 1e9)});
        if (bytes > 0 && bandwidth > 0) row.push_back(text("{:.0f}%", 100 * bytes / seconds / bandwidth));
        return row;
    }
};

}  // namespace

std::string profile_table(const Program& program, const std::vector<double>& op_seconds, int tokens,
                          double step_seconds) {
    std::unordered_map<WeightPtr, uint64_t> sizes;
    for (const Placement& placement : program.placements()) sizes[placement.weight] = placement.bytes;
    const Graph& graph = program.graph();
    std::vector<Line> lines;
    Line whole{"the whole step, untimed", 1, step_seconds};
    for (size_t at = 0; at < std::min(op_seconds.size(), graph.trunk_ops()); ++at) {
        const std::string name = label(graph.ops[at]);
        auto line = std::find_if(lines.begin(), lines.end(), [&](const Line& other) { return other.label == name; });
        if (line == lines.end()) line = lines.insert(line, {name});
        const double bytes = weight_bytes(graph.ops[at], graph, sizes, tokens);
        ++line->calls;
        line->seconds += op_seconds[at];
        line->bytes += bytes;
        whole.bytes += bytes;
    }
    lines.push_back(whole);
    std::vector<std::vector<std::string>> rows = {{"op", "calls", "us each", "ms a step", "MB of weights", "GB/s"}};
    if (program.device().bandwidth > 0) rows[0].emplace_back("of the bandwidth");
    for (const Line& line : lines) rows.push_back(line.cells(program.device().bandwidth));
    return table(rows);
}

}  // namespace kerf::cli
