// The bodies of the routes that describe the server.
#pragma once

#include "server/metrics.h"
#include "server/registry/registry.h"

namespace kerf::server {

// Throws Refusal if a model's latest step has failed.
Json health_of(const ModelStates& states);

// An entry of /v1/models.
Json model_card(const Offer& offer, const ModelStates& states, int64_t created);

// What the page draws.
Json status_of(std::vector<Offer> offers, ModelStates states, Tallies tallies);

}  // namespace kerf::server
