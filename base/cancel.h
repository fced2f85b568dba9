// Breaking off a long call from another thread.
#pragma once

#include <atomic>

#include "base/error.h"

namespace kerf {

// A call that cannot be cancelled has a null flag.
inline void throw_if_cancelled(const std::atomic<bool>* flag) {
    if (flag && *flag) throw Error(Status::cancelled, "cancelled");
}

}  // namespace kerf
