// The server's routes, and the queue that they share.
#pragma once

#include <ctime>
#include <set>

#include "server/access.h"
#include "server/protocols/protocol.h"

namespace kerf::server {

// How each reply ended, and, once for each, what requests have that the server passes over.
struct ApiLog {
    std::function<void(const std::string& path, std::string_view finish_reason, const GenerationStats&)> finished;
    std::function<void(const std::string& path)> abandoned;
    std::function<void(const std::string& what)> ignored;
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

    // In the shape of the protocol that the path belongs to, or else in OpenAI's.
    static Json error_body(const RequestHead& head, const Refusal& refusal);

private:
    void health(Exchange& exchange);
    Json model_card() const;
    Work read_request(Exchange& exchange, const Protocol& protocol, size_t client);
    void log_ignored(const std::string& what);
    void check_room(size_t replies);
    std::vector<Stream> submit(std::vector<Request> replies, const Protocol& protocol);
    void relay(std::vector<Stream> replies, const Work& work, Exchange& exchange);
    void answer(Exchange& exchange, const Protocol& protocol, size_t client);

    const ServedModel& model_;
    const Access& access_;
    Engine& engine_;
    const int capacity_;  // of replies, running and waiting
    const ApiLog log_;
    const int64_t started_ = std::time(nullptr);
    std::mutex large_request_, submitting_, logging_;
    std::set<std::string> logged_;  // of what was ignored
};

}  // namespace kerf::server
