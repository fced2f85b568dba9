// The server's routes, and the queue that they share.
#pragma once

#include <ctime>
#include <set>

#include "server/access.h"
#include "server/metrics.h"
#include "server/registry/registry.h"

namespace kerf::server {

// How each reply ended, and, once for each, what requests have that the server passes over.
struct ApiLog {
    std::function<void(const std::string& path, const ServedModel&, std::string_view reason, const GenerationStats&)>
        finished;
    std::function<void(const std::string& path)> abandoned;
    std::function<void(const std::string& what)> ignored;
};

// Any number of threads may call `handle` at once.
class Api {
public:
    Api(Catalog& catalog, Registry& registry, const Access& access, int queue_length, ApiLog log)
        : catalog_(catalog), registry_(registry), access_(access), queue_length_(queue_length), log_(std::move(log)) {}

    void handle(Exchange& exchange);

    // In the shape of the protocol that the path belongs to, or else in OpenAI's.
    static Json error_body(const RequestHead& head, const Refusal& refusal);

private:
    void describe(Exchange& exchange);
    Json model_list();
    std::unique_lock<std::mutex> take_turn(const std::string& body);
    Registry::Lease await_model(const std::string& body, Exchange& exchange, const Protocol& protocol);
    Work read_request(std::string body, const Protocol& protocol, const ServedModel& model, size_t client);
    void log_ignored(const std::string& what);
    int capacity(const ServedModel& model) const;  // of replies, running and waiting
    void check_room(const ServedModel& model, size_t replies) const;
    std::vector<Stream> submit(std::vector<Request> replies, const ServedModel& model, const Protocol& protocol);
    void relay(std::vector<Stream> replies, const Work& work, const Registry::Lease& model, Metrics::Meter& meter,
               Exchange& exchange) const;
    void answer(Exchange& exchange, const Protocol& protocol, size_t client);

    Catalog& catalog_;
    Registry& registry_;
    const Access& access_;
    const int queue_length_;
    const ApiLog log_;
    const int64_t started_ = std::time(nullptr);
    Metrics metrics_;
    std::mutex large_request_, submitting_, logging_;
    std::set<std::string> logged_;  // of what was ignored
};

}  // namespace kerf::server
