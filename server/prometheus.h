// The body of /metrics, in Prometheus's text format. Names and labels are vLLM's where it has the same figure, so that
// its dashboards work.
#pragma once

#include "server/metrics.h"
#include "server/registry/registry.h"

namespace kerf::server {

constexpr std::string_view kPrometheusType = "text/plain; version=0.0.4; charset=utf-8";

// There are series for each model of `states`.
std::string prometheus_text(const ModelStates& states, Tallies tallies);

}  // namespace kerf::server
