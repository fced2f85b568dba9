// What Checkpoint::open throws for an adapter, so that a caller who can find its base may go on.
#pragma once

#include "base/error.h"

namespace kerf {

struct IsAnAdapter : Error {
    explicit IsAnAdapter(const Error& error) : Error(error) {}
};

}  // namespace kerf
