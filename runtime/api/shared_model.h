// What a kerf_model and its chats have in common.
#pragma once

#include "runtime/api/boundary.h"
#include "runtime/loaded_model.h"

namespace kerf::api {

struct SharedModel {
    std::unique_ptr<LoadedModel> loaded;
    std::function<void(const std::string&)> warn;  // through the host's on_log
};

// A reply as the caller asked for it.
struct ReplyCall {
    // Clears `to_fill`, which may be null, so that a bad one is refused before the work.
    ReplyCall(const Language& language, const kerf_reply_options* given, kerf_reply_info* to_fill);

    // Fills in `info`, and throws if the reply was interrupted. Returns whether its tool calls should be made.
    bool conclude(const ReplyOutcome& outcome, int context, int dropped = 0) const;

    kerf_reply_options options;
    kerf_reply_info* info;
    GenerationOptions generation;
    ReplyListener listener;
};

}  // namespace kerf::api

struct kerf_model {
    std::shared_ptr<const kerf::api::SharedModel> shared;
};
