// The hub's web interface, for one repository.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/hub/http.h"
#include "runtime/hub/hub_settings.h"
#include "runtime/hub/repository.h"

namespace kerf {

// Tries again, after growing pauses, when a connection drops or stalls or the hub is busy.
class HubClient {
public:
    HubClient(const HubSettings& settings, std::string repository);

    // The head of the main branch.
    Revision current_revision();

    // Passes each byte of a file of `revision` to `receive` once, in order, from `offset` up to `end` or that of the
    // file. `tick` is called at least about once a second.
    void read(const Revision& revision, const std::string& path, uint64_t offset,
              const std::function<void(std::string_view)>& receive, const std::function<void()>& tick,
              uint64_t end = UINT64_MAX);

private:
    HttpResponse get(HttpRequest request);
    HttpResponse get_document(const Url& url, std::string& body);

    // Throws unless the failure may pass and attempts are left; else waits until the next one is due.
    void prepare_retry(const HttpResponse& response, int failures, const std::string& what,
                       const std::function<void()>& tick) const;
    [[noreturn]] void report_refusal(const HttpResponse& response, const std::string& what) const;
    [[noreturn]] void report_gate() const;

    HubSettings settings_;
    std::string repository_;
    HttpClient http_;
};

}  // namespace kerf
