// What the planner has to tell a user, as data: what it found, and the changes to the options that would mend it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/setting.h"

namespace kerf {

// A change to one option, which the planner has tried.
struct Remedy {
    Setting setting = Setting::context;
    std::optional<std::string> value;  // none: leave the option out
    int shorter_context = 0;           // the context that the model then gets, if that is less than the wanted one

    bool operator==(const Remedy&) const = default;
};

struct Advice {
    enum class Kind : uint8_t {
        does_not_fit,
        shorter_context,     // than the default
        untrained_context,   // longer than the model was made for
        slower_arrangement,  // the CPU runs a part of the model, or the split is not the usual one
        short_steps,
        slow_kernel,
        overcommitted,  // within a budget that the user gave, but more than is free now
        idle_device,
        unused_option,
        about_device,  // a card cannot be used, or its memory is assumed
        unused_draft_head,
    };

    Kind kind = Kind::does_not_fit;
    std::string finding;
    std::vector<Remedy> remedies;

    // The finding and the remedies in one sentence, for a front end to word (see setting.h).
    std::string message() const;
};

std::vector<std::string> messages_of(const std::vector<Advice>& advice);

}  // namespace kerf
