#include <map>

#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/names.h"
#include "cli/terminal.h"
#include "ggml/base/error.h"

namespace kerf::cli {
namespace {

Json strings(const std::vector<std::string>& list) { return Json::Array(list.begin(), list.end()); }

Json as_json(const Plan& plan, const ModelInfo& info) {
    const Program& program = *plan.program;
    const Footprint footprint = program.footprint();
    const Json::Object device = {{"name", program.device().name()},
                                 {"weights", footprint.weights},
                                 {"replicated", 0},
                                 {"cache", footprint.cache},
                                 {"scratch", footprint.scratch},
                                 {"total", footprint.total()},
                                 {"budget", plan.budget}};
    Json::Array tensors;
    for (const Placement& placement : program.placements()) {
        const Weight& weight = *placement.weight;
        tensors.emplace_back(Json::Object{{"name", weight.name()},
                                          {"device", 0},
                                          {"type", weight.type().name()},
                                          {"shape", Json::Array{weight.rows(), weight.inputs()}},
                                          {"padded", Json::Array{placement.padded_rows, placement.padded_cols}},
                                          {"kernel", placement.kernel},
                                          {"bytes", placement.bytes}});
    }
    return Json::Object{{"fits", plan.fits()},
                        {"architecture", info.architecture},
                        {"context", program.capacity().context},
                        {"chunk", program.capacity().tokens},
                        {"warnings", strings(plan.warnings)},
                        {"notes", strings(info.notes)},
                        {"devices", Json::Array{device}},
                        {"tensors", std::move(tensors)}};
}

// Weights that differ only in their layer or expert share a row.
std::string weights_table(const Program& program) {
    struct Folded {
        std::vector<std::string> cells;
        std::string first_name;
        int count = 0;
        uint64_t bytes = 0;
    };
    std::vector<Folded> folded;
    std::map<std::vector<std::string>, size_t> index_of;
    for (const Placement& placement : program.placements()) {
        const Weight& weight = *placement.weight;
        const std::vector<std::string> cells = {
            without_indices(weight.name()), weight.type().name() + (weight.reordered() ? ", reordered" : ""),
            text("{} x {}", weight.rows(), weight.inputs()),
            text("{} x {}", placement.padded_rows, placement.padded_cols), placement.kernel};
        const auto [entry, is_new] = index_of.emplace(cells, folded.size());
        if (is_new) folded.push_back({cells, weight.name()});
        ++folded[entry->second].count;
        folded[entry->second].bytes += placement.bytes;
    }
    std::vector<std::vector<std::string>> rows = {{"weight", "type", "shape", "padded", "kernel", "count", "size"}};
    for (Folded& row : folded) {
        if (row.count == 1) row.cells[0] = row.first_name;
        row.cells.insert(row.cells.end(), {std::to_string(row.count), bytes_text(row.bytes)});
        rows.push_back(row.cells);
    }
    return table(rows);
}

std::string as_text(const Plan& plan, const ModelInfo& info) {
    const Program& program = *plan.program;
    const Footprint footprint = program.footprint();
    std::string out = text("{}: a context of {} tokens, prompts in steps of {}\n\n", info.architecture,
                           program.capacity().context, program.capacity().tokens);
    out += weights_table(program) + "\n";
    out += table({{"device", "weights", "cache", "scratch", "total", "budget"},
                  {program.device().name(), bytes_text(footprint.weights), bytes_text(footprint.cache),
                   bytes_text(footprint.scratch), bytes_text(footprint.total()), bytes_text(plan.budget)}});
    for (const std::string& line : info.notes) out += text("note: {}\n", line);
    for (const std::string& line : plan.warnings) out += text("warning: {}\n", line);
    return out;
}

}  // namespace

void plan(Flags& flags) {
    Loader loader(flags);
    bool json = false;
    flags.flag("--json", "Print JSON, with a row for every weight", json);
    loader.add_options(flags);
    flags.parse();
    const Plan planned = loader.plan();
    const ModelInfo& info = loader.model().info();
    print(json ? as_json(planned, info).dump() + "\n" : as_text(planned, info));
    if (!planned.fits()) throw Error(Status::out_of_memory, "{}", planned.refusal);
}

}  // namespace kerf::cli
