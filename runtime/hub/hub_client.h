// The hub's web interface, for one repository.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "runtime/hub/http.h"
#include "runtime/hub/hub_settings.h"
#include "runtime/hub/repository.h"

namespace kerf {

// Tries again, after growing pauses, when a connection drops or stalls or the hub is busy.
class HubClient {
public:
    HubClient(const HubSettings& settings, std::string repository);

    const HubSettings& settings() const { return settings_; }
    const std::string& repository() const { return repository_; }

    // `name` is a branch, a tag or a commit.
    Revision revision(const std::string& name);

    // Passes each byte of a file of `revision` to `receive` once, in order, from `offset` up to `end` or that of the
    // file. `tick` is called at least about once a second. Returns false if the server did not stop at `end`.
    bool read(const Revision& revision, const std::string& path, uint64_t offset,
              const std::function<void(std::string_view)>& receive, const std::function<void()>& tick,
              uint64_t end = UINT64_MAX);

    Json read_json(const Revision& revision, const std::string& path);

private:
    std::map<std::string, RepositoryFile> list_files(const std::string& name);
    HttpResponse get(HttpRequest request);
    HttpResponse get_document(const Url& url, const std::string& what, std::string& body);

    // Throws unless the failure may pass and attempts are left; else waits until the next one is due.
    void prepare_retry(const HttpResponse& response, int failures, const std::string& what,
                       const std::function<void()>& tick) const;
    [[noreturn]] void report_refusal(const HttpResponse& response, const std::string& what) const;
    [[noreturn]] void report_gate() const;

    HubSettings settings_;
    std::string repository_;
    HttpClient http_;
    // Where the hub redirected the last `read`. The next part of that file comes from there, and costs none of the
    // requests that the hub allows.
    Url redirected_from_, redirected_to_;
};

}  // namespace kerf
