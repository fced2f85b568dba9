#include "server/registry/catalog.h"

#include <algorithm>

#include "base/ascii.h"
#include "runtime/hub/library.h"
#include "runtime/hub/ollama.h"
#include "runtime/loaded_model.h"
#include "runtime/text/excerpt.h"
#include "server/refusal.h"

namespace kerf::server {
namespace {

// A folder in the working directory could shadow a repository's name, so the path is taken. An Ollama model keeps its
// name, since its manifest may add adapters.
Offer offer_of(const KeptModel& model) {
    return {.name = valid_utf8(model.name),
            .source = is_ollama_name(model.name) ? model.name : model.path.string(),
            .size = model.size};
}

std::optional<ModelFacts> facts_of(const Offer& offer) {
    const LoadOptions options{.hub = {.offline = true}, .use = ModelUse::either};
    try {
        return DescribedModel::open(offer.source, options, {}).facts(options);
    } catch (const Error&) {
        return std::nullopt;  // a request for it will be told why
    }
}

bool is_current(const Offer& offer, HubSettings hub) {
    hub.offline = true;
    try {
        return find_on_disk(offer.name, hub) == offer.source || is_ollama_name(offer.name);
    } catch (const Error&) {
        return false;
    }
}

// The offer of that name, or else those that differ only in case, or else those that only add a ":QUANT" or a ":TAG".
std::vector<Offer> matches(const std::vector<Offer>& offers, const std::string& requested) {
    const std::string lowered = ascii::lower(requested);
    std::vector<Offer> alike, longer;
    for (const Offer& offer : offers) {
        if (offer.name == requested) return {offer};
        const std::string name = ascii::lower(offer.name);
        if (name == lowered) alike.push_back(offer);
        if (name.substr(0, name.rfind(':')) == lowered) longer.push_back(offer);
    }
    return alike.empty() ? longer : alike;
}

std::string names_in(const std::vector<Offer>& offers) {
    constexpr size_t kMostShown = 20;
    std::vector<std::string> names;
    for (const Offer& offer : std::span(offers).first(std::min(offers.size(), kMostShown))) names.push_back(offer.name);
    if (offers.size() > kMostShown) names.emplace_back("and more, which /v1/models lists");
    return names.empty() ? "none" : join(names, ", ");
}

[[noreturn]] void refuse_name(std::string message) {
    throw Refusal(404, std::move(message), "model", "model_not_found");
}

}  // namespace

void Catalog::refresh() {
    if (!hub_) return;
    const auto asked = std::chrono::steady_clock::now();
    const std::lock_guard turn(refreshing_);
    if (scanned_ > asked) return;  // a scan that began meanwhile serves this caller too
    const auto began = std::chrono::steady_clock::now();
    const std::vector<Offer> known = offers();
    std::vector<Offer> found;
    for (const KeptModel& model : list_models(*hub_)) {
        Offer& offer = found.emplace_back(offer_of(model));
        const auto before = std::ranges::find(known, offer.source, &Offer::source);
        offer.facts = before != known.end() && before->size == offer.size ? before->facts : facts_of(offer);
    }
    const std::lock_guard lock(mutex_);
    offers_ = std::move(found);
    scanned_ = began;
}

std::vector<Offer> Catalog::offers() const {
    const std::lock_guard lock(mutex_);
    return offers_;
}

Offer Catalog::find(const std::optional<std::string>& requested) {
    if (!hub_) {
        const Offer& only = offers_.front();
        if (any_name_ || requested.value_or(only.name) == only.name) return only;
        refuse_name(text("there is no model {}; this server has {}", excerpt(*requested), only.name));
    }
    if (!requested) {
        refresh();
        throw Refusal(400, "model is missing; this server has " + names_in(offers()), "model");
    }
    std::vector<Offer> found = matches(offers(), *requested);
    if (found.size() != 1) {
        refresh();
        found = matches(offers(), *requested);
    }
    if (found.empty())
        refuse_name(text("there is no model {}; this server has {}, and `kerf pull` on its machine adds one",
                         excerpt(*requested), names_in(offers())));
    if (found.size() > 1) refuse_name(text("{} could be any of {}", excerpt(*requested), names_in(found)));
    return found.front();
}

Offer Catalog::renewed(const Offer& offer) {
    if (!hub_ || is_current(offer, *hub_)) return offer;
    refresh();
    return find(offer.name);
}

}  // namespace kerf::server
