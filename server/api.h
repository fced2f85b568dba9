// The routes of the OpenAI API.
#pragma once

#include <ctime>

#include "server/access.h"
#include "server/protocols/request.h"

namespace kerf::server {

// How each completion ended, for the log.
struct ApiLog {
    std::function<void(const std::string& path, std::string_view finish_reason, const GenerationStats&)> finished;
    std::function<void(const std::string& path)> abandoned;
};

// Any number of threads may call `handle` at once.
class Api {
public:
    Api(const ServedModel& model, const Access& access, Scheduler& scheduler, ApiLog log)
        : model_(model), access_(access), scheduler_(scheduler), log_(std::move(log)) {}

    void handle(Exchange& exchange);

private:
    void health(Exchange& exchange);
    Json model_card() const;
    CompletionRequest read_request(Exchange& exchange, Endpoint endpoint);
    void complete(Exchange& exchange, Endpoint endpoint);

    const ServedModel& model_;
    const Access& access_;
    Scheduler& scheduler_;
    const ApiLog log_;
    const int64_t started_ = std::time(nullptr);
    std::mutex large_request_;
};

}  // namespace kerf::server
