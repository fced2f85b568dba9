#include <algorithm>
#include <map>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/names.h"
#include "cli/terminal.h"
#include "cli/wording.h"
#include "runtime/language.h"

namespace kerf::cli {
namespace {

Json messages(const std::vector<std::string>& list) {
    Json::Array worded;
    for (const std::string& message : list) worded.emplace_back(with_flags(message));
    return worded;
}

std::vector<uint64_t> replicated_on(const Plan& plan) {
    std::vector<std::vector<const Program*>> parts;
    parts.reserve(plan.devices.size());
    for (const Plan::Use& use : plan.devices) parts.push_back(use.parts);
    return replicated_bytes(parts);
}

bool is_cpu(const Plan::Use& use) { return use.device.kind != Device::cuda; }

uint64_t pinned_by_cards(const Plan& plan) {
    uint64_t pinned = 0;
    for (const Plan::Use& use : plan.devices) pinned += use.footprint.host;
    return pinned;
}

// What the cards pin is in the CPU's memory, and counts against its budget.
uint64_t pinned_on(const Plan::Use& use, const Plan& plan) { return is_cpu(use) ? pinned_by_cards(plan) : 0; }
uint64_t total_on(const Plan::Use& use, const Plan& plan) { return use.footprint.total() + pinned_on(use, plan); }

// Calls visit(the index of its device, placement) for every shard of every weight.
template <class Visit>
void for_each_shard(const Plan& plan, Visit visit) {
    for (size_t device = 0; device < plan.devices.size(); ++device)
        for (const Program* part : plan.devices[device].parts)
            for (const Placement& placement : part->placements()) visit(device, placement);
}

std::string mode_name(const Estimate& estimate) {
    return !estimate.mode ? "whole" : estimate.mode == SplitMode::tensor ? "tensor" : "layer";
}

Json estimates_json(const Plan& plan) {
    Json::Array all;
    for (const Estimate& estimate : plan.estimates)
        all.emplace_back(Json::Object{{"devices", estimate.devices},
                                      {"split_mode", mode_name(estimate)},
                                      {"prefill", estimate.prefill},
                                      {"decode", estimate.decode},
                                      {"chosen", plan.chosen_estimate == all.size()}});
    return all;
}

// Why the planner took the cards as it did, if it had a choice.
std::string estimates_table(const Plan& plan) {
    if (plan.estimates.size() < 2) return "";
    std::vector<std::vector<std::string>> rows = {{"cards", "split", "prefill", "decode", "a round", ""}};
    for (size_t at = 0; at < plan.estimates.size(); ++at) {
        const Estimate& estimate = plan.estimates[at];
        rows.push_back({estimate.devices, mode_name(estimate), text("{:.0f}/s", estimate.prefill),
                        text("{:.0f}/s", estimate.decode), text("{:.2f} s", estimate.round_seconds()),
                        at == plan.chosen_estimate                     ? "chosen"
                        : at < plan.chosen_estimate.value_or(SIZE_MAX) ? "does not fit"
                                                                       : ""});
    }
    std::vector<std::string> links;
    for (const Plan::Use& use : plan.devices)
        if (!is_cpu(use) && !use.parts.empty()) links.push_back(text("{:.1f} GB/s", use.device.speeds.link / 1e9));
    return text("\nestimates for an agent's round of {} prompt and {} reply tokens{}:\n{}", Estimate::kPromptTokens,
                Estimate::kReplyTokens, links.empty() ? "" : ", with links of " + join(links, " and "), table(rows));
}

std::string describe_mail(const Plan& plan) {
    const int most = plan.thresholds.mailed_tokens;
    if (!std::ranges::any_of(plan.devices, &Plan::Use::expert_layers) || most >= plan.program->capacity().tokens)
        return "";
    return text(
        "experts in RAM: the CPU runs them in steps of up to {} tokens; in longer ones fetching them is quicker\n",
        most);
}

Json as_json(const Plan& plan, const ModelInfo& info, const std::vector<std::string>& warnings) {
    const std::vector<uint64_t> replicated = replicated_on(plan);
    Json::Array devices, tensors;
    for (const Plan::Use& use : plan.devices)
        devices.emplace_back(Json::Object{{"name", use.device.name()},
                                          {"layers", use.layers},
                                          {"share", use.share},
                                          {"expert_layers", use.expert_layers},
                                          {"weights", use.footprint.weights},
                                          {"replicated", replicated[devices.size()]},
                                          {"cache", use.footprint.cache},
                                          {"scratch", use.footprint.scratch},
                                          {"total", total_on(use, plan)},
                                          {"budget", use.budget},
                                          {"pinned", is_cpu(use) ? pinned_by_cards(plan) : use.footprint.host}});
    for_each_shard(plan, [&](size_t device, const Placement& placement) {
        const Weight& weight = *placement.weight;
        tensors.emplace_back(Json::Object{{"name", weight.name()},
                                          {"device", device},
                                          {"type", weight.type().name()},
                                          {"shape", Json::Array{weight.rows(), weight.inputs()}},
                                          {"padded", Json::Array{placement.padded_rows, placement.padded_cols}},
                                          {"kernel", placement.kernel},
                                          {"bytes", placement.bytes}});
    });
    return Json::Object{{"fits", plan.fits()},
                        {"architecture", info.architecture},
                        {"context", plan.program->capacity().context},
                        {"cache_tokens", plan.cache_tokens()},
                        {"chunk", plan.program->capacity().tokens},
                        {"drafters", messages(plan.drafting.drafters())},
                        {"warnings", messages(warnings)},
                        {"notes", messages(info.notes)},
                        {"estimates", estimates_json(plan)},
                        {"devices", std::move(devices)},
                        {"tensors", std::move(tensors)}};
}

// Shards that differ only in their layer, their expert or their device share a row.
std::string weights_table(const Plan& plan) {
    struct Folded {
        std::vector<std::string> cells;
        std::string first_name;
        int count = 0;
        uint64_t bytes = 0;
    };
    std::vector<Folded> folded;
    std::map<std::vector<std::string>, size_t> index_of;
    for_each_shard(plan, [&](size_t /*device*/, const Placement& placement) {
        const Weight& weight = *placement.weight;
        const std::vector<std::string> cells = {
            without_indices(weight.name()), weight.type().name() + (weight.reordered() ? ", reordered" : ""),
            text("{} x {}", weight.rows(), weight.inputs()),
            text("{} x {}", placement.padded_rows, placement.padded_cols), placement.kernel};
        const auto [entry, is_new] = index_of.emplace(cells, folded.size());
        if (is_new) folded.push_back({cells, weight.name()});
        ++folded[entry->second].count;
        folded[entry->second].bytes += placement.bytes;
    });
    std::vector<std::vector<std::string>> rows = {{"weight", "type", "shape", "padded", "kernel", "count", "size"}};
    for (Folded& row : folded) {
        if (row.count == 1) row.cells[0] = row.first_name;
        row.cells.insert(row.cells.end(), {std::to_string(row.count), bytes_text(row.bytes)});
        rows.push_back(row.cells);
    }
    return table(rows);
}

std::string describe_work(const Plan::Use& use) {
    const auto layers = [](int count) { return text("{} layer{}", count, count == 1 ? "" : "s"); };
    if (use.expert_layers) return "the experts of " + layers(use.expert_layers);
    if (use.parts.empty()) return "nothing";
    return use.share < 1 ? text("{:.0f}% of {}", 100 * use.share, layers(use.layers)) : layers(use.layers);
}

std::string devices_table(const Plan& plan) {
    constexpr uint64_t kNoteworthy = 1 << 20;
    const std::vector<uint64_t> replicated = replicated_on(plan);
    const uint64_t pinned = pinned_by_cards(plan);
    const bool has_cpu = std::ranges::any_of(plan.devices, is_cpu), shows_pinned = has_cpu && pinned > 0;
    std::vector<std::vector<std::string>> rows = {{"device", "runs", "weights", "replicated", "cache", "scratch"}};
    if (shows_pinned) rows[0].emplace_back("pinned");
    rows[0].insert(rows[0].end(), {"total", "budget"});
    for (const Plan::Use& use : plan.devices) {
        const Footprint& bytes = use.footprint;
        std::vector<std::string> row = {use.device.name(), describe_work(use)};
        for (const uint64_t size : {bytes.weights, replicated[rows.size() - 1], bytes.cache, bytes.scratch})
            row.push_back(bytes_text(size));
        if (shows_pinned) row.push_back(bytes_text(pinned_on(use, plan)));
        row.insert(row.end(), {bytes_text(total_on(use, plan)), bytes_text(use.budget)});
        rows.push_back(std::move(row));
    }
    if (has_cpu || pinned < kNoteworthy) return table(rows);
    return table(rows) + text("note: {} of the host's memory is pinned as well\n", bytes_text(pinned));
}

std::string as_text(const Plan& plan, const ModelInfo& info, const std::vector<std::string>& warnings) {
    const Capacity& capacity = plan.program->capacity();
    const bool is_one_context = plan.parallel == 1 && plan.cache_tokens() < capacity.context + kPageTokens;
    const std::string cache =
        is_one_context ? "" : text(", {} at once in a cache of {}", plan.parallel, plan.cache_tokens());
    std::string out = text("{}: a context of {} tokens{}, prompts in steps of {}\n\n{}\n{}", info.architecture,
                           capacity.context, cache, capacity.tokens, weights_table(plan), devices_table(plan));
    out += estimates_table(plan) + describe_mail(plan);
    if (const std::vector<std::string> drafters = plan.drafting.drafters(); !drafters.empty())
        out += text("drafts: {}\n", join(drafters, ", "));
    for (const std::string& line : info.notes) out += text("note: {}\n", with_flags(line));
    for (const std::string& line : warnings) out += text("warning: {}\n", with_flags(line));
    return out;
}

}  // namespace

void plan(Flags& flags) {
    Loader loader(flags);
    bool json = false;
    flags.flag("--json", "Print JSON, with a row for every shard of every weight", json);
    flags.option(
        "--link-speed", "GB/S",
        "Of each card's link, such as 5.5 for PCIe 3 x8 (default: timed; 10 for an absent card)",
        [&](const std::string& speed) { loader.options().plan.link_speed = 1e9 * parse_number(speed, 0.01F, 1e4F); });
    loader.add_options(flags);
    flags.parse();
    loader.plan_only();
    const Plan planned = loader.plan();
    std::vector<std::string> warnings = messages_of(planned.warnings);
    if (const std::string warning = tokenizer_warning(loader.model().checkpoint()); !warning.empty())
        warnings.push_back(warning);
    const ModelInfo& info = loader.model().info();
    print(json ? as_json(planned, info, warnings).dump() + "\n" : as_text(planned, info, warnings));
    planned.check_fits();
}

}  // namespace kerf::cli
