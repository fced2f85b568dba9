#include "server/status.h"

#include <algorithm>
#include <cmath>

#include "runtime/version.h"

namespace kerf::server {
namespace {

constexpr const char* kPhases[] = {"unloaded", "queued", "loading", "loaded"};

// Or a float's 0.7 would be written as 0.699999988079071.
double rounded(double value) { return std::round(value * 1e5) / 1e5; }

Json facts_json(const ModelFacts& facts) {
    return Json::Object{{"architecture", valid_utf8(facts.architecture)},
                        {"quantization", valid_utf8(facts.quantization)},
                        {"trained_context", facts.trained_context},
                        {"chats", facts.chats},
                        {"tools", facts.takes_tools},
                        {"mtp", facts.has_draft_head},
                        {"embeds", facts.embedding_dimensions > 0},
                        {"reasons", facts.reasons},
                        {"vision", facts.has_vision}};
}

Json devices_json(const LoadReport& report) {
    Json::Array devices;
    for (const auto& [device, bytes] : report.devices) {
        const Plan::Claim& claim = report.claims.at(device.shares_host_memory ? kHostMemory : device.name());
        devices.emplace_back(Json::Object{{"name", device.name()},
                                          {"model", valid_utf8(device.model)},
                                          {"weights", bytes.weights},
                                          {"cache", bytes.cache},
                                          {"scratch", bytes.scratch},
                                          {"budget", claim.budget}});
    }
    return devices;
}

Json sampling_json(const Sampling& sampling) {
    return Json::Object{{"temperature", rounded(sampling.temperature)},
                        {"top_k", sampling.top_k},
                        {"top_p", rounded(sampling.top_p)},
                        {"min_p", rounded(sampling.min_p)},
                        {"presence_penalty", rounded(sampling.presence_penalty)},
                        {"repeat_penalty", rounded(sampling.repeat_penalty)}};
}

Json plan_json(const LoadReport& report) {
    Json::Array warnings;
    for (const std::string& warning : report.warnings) warnings.emplace_back(valid_utf8(warning));
    return Json::Object{{"context", report.context},
                        {"parallel", report.parallel},
                        {"cache_tokens", int64_t{report.pages} * kPageTokens},
                        {"devices", devices_json(report)},
                        {"sampling", sampling_json(report.sampling)},
                        {"warnings", std::move(warnings)},
                        {"load_seconds", rounded(report.seconds)}};
}

Json totals_json(const Tally& tally) {
    return Json::Object{{"prompt_tokens", tally.prompt_tokens},
                        {"reused_tokens", tally.reused_tokens},
                        {"prefilled_tokens", tally.prefilled_tokens},
                        {"generated_tokens", tally.generated_tokens},
                        {"drafted_tokens", tally.drafted_tokens},
                        {"accepted_tokens", tally.accepted_tokens},
                        {"prefill_seconds", rounded(tally.prefill_seconds)}};
}

Json model_json(const Offer& offer, const ModelState& state, const Tally& tally) {
    const std::optional<ModelFacts> facts = state.report ? state.report->facts : offer.facts;
    return Json::Object{{"name", offer.name},
                        {"size", offer.size ? Json(*offer.size) : Json()},
                        {"facts", facts ? facts_json(*facts) : Json()},
                        {"state", kPhases[state.phase]},
                        {"progress", state.phase == ModelState::loading ? Json(rounded(state.progress)) : Json()},
                        {"plan", state.report ? plan_json(*state.report) : Json()},
                        {"running", state.load.running},
                        {"waiting", state.load.waiting},
                        {"held_tokens", int64_t{state.load.held_pages} * kPageTokens},
                        {"kept_tokens", int64_t{state.load.kept_pages} * kPageTokens},
                        {"totals", totals_json(tally)}};
}

}  // namespace

Json health_of(const ModelStates& states) {
    int running = 0, waiting = 0;
    for (const auto& [name, state] : states) {
        try {
            if (state.load.fault) std::rethrow_exception(state.load.fault);
        } catch (const std::exception& fault) {
            throw Refusal(503, fault.what());
        }
        running += state.load.running;
        waiting += state.load.waiting;
    }
    return Json::Object{{"status", "ok"}, {"running", running}, {"waiting", waiting}};
}

Json model_card(const Offer& offer, const ModelStates& states, int64_t created) {
    const auto found = states.find(offer.name);
    const ModelState state = found == states.end() ? ModelState() : found->second;
    Json card = Json::Object{{"id", offer.name},
                             {"object", "model"},
                             {"created", created},
                             {"owned_by", "kerf"},
                             {"state", kPhases[state.phase]}};
    if (state.report) card.set("max_model_len", state.report->context);
    if (const auto facts = state.report ? state.report->facts : offer.facts) card.set("facts", facts_json(*facts));
    return card;
}

Json status_of(std::vector<Offer> offers, ModelStates states, Tallies tallies) {
    // A model that has been removed from the disk still takes its memory.
    for (const auto& [name, state] : states)
        if (state.phase == ModelState::loaded && std::ranges::count(offers, name, &Offer::name) == 0)
            offers.push_back({.name = name});
    Json::Array models;
    for (const Offer& offer : offers) models.push_back(model_json(offer, states[offer.name], tallies[offer.name]));
    return Json::Object{{"version", version()}, {"models", std::move(models)}};
}

}  // namespace kerf::server
