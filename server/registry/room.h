// Which loaded models must go, so that another fits.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "models/plan/plan.h"

namespace kerf::server {

using Claims = std::map<std::string, Plan::Claim>;

// `held` has the claims of the loaded models, beginning with the one that is easiest to do without. Returns indices
// into it, none of which could be left out. The budgets are those of `wanted`, which fits them alone.
std::vector<size_t> must_go(const Claims& wanted, std::span<const Claims> held);

}  // namespace kerf::server
