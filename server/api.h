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
    Api(const ServedModel& model, const Access& access, int queue_length, ApiLog log)
        : model_(model),
          access_(access),
          engine_(model.loaded->engine()),
          capacity_(engine_.parallel() + queue_length),
          log_(std::move(log)) {}

    void handle(Exchange& exchange);

private:
    void health(Exchange& exchange);
    Json model_card() const;
    CompletionRequest read_request(Exchange& exchange, Endpoint endpoint, size_t client);
    void check_room();
    Stream submit(Request request, Endpoint endpoint);
    void complete(Exchange& exchange, Endpoint endpoint, size_t client);

    const ServedModel& model_;
    const Access& access_;
    Engine& engine_;
    const int capacity_;  // of requests, running and waiting
    const ApiLog log_;
    const int64_t started_ = std::time(nullptr);
    std::mutex large_request_, submitting_;
};

}  // namespace kerf::server
