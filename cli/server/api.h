// The routes of the OpenAI API.
#pragma once

#include <ctime>

#include "cli/server/access.h"
#include "cli/server/request.h"

namespace kerf::server {

// Any number of threads may call `handle` at once.
class Api {
public:
    Api(const ServedModel& model, const Access& access, Scheduler& scheduler)
        : model_(model), access_(access), scheduler_(scheduler) {}

    void handle(Exchange& exchange);

private:
    void health(Exchange& exchange);
    Json model_card() const;
    CompletionRequest read_request(Exchange& exchange, Endpoint endpoint);
    void complete(Exchange& exchange, Endpoint endpoint);

    const ServedModel& model_;
    const Access& access_;
    Scheduler& scheduler_;
    const int64_t started_ = std::time(nullptr);
    std::mutex large_request_;
};

}  // namespace kerf::server
