// HTTP GET, of a whole resource or a range of it. It knows nothing of the hub.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

struct Url {
    std::string whole;
    std::string origin;  // scheme://host:port, which unlike the rest holds no secrets and may be shown

    // `reference` may be relative to `base`. Throws unless the result is http or https.
    static Url parse(const std::string& reference, const Url* base = nullptr);
};

struct HttpRequest {
    Url url;
    uint64_t first_byte = 0;

    // Gets a successful response's body from `first_byte` on, also if the server sends all of it.
    std::function<void(std::string_view bytes)> receive;
    // Called at least about once a second, if set. An exception from either ends the request and is passed on.
    std::function<void()> tick;

    std::optional<uint64_t> last_byte;  // a server may send more
};

struct HttpResponse {
    Url url;                                     // after redirects
    int status = 0;                              // 0 if no answer came
    std::map<std::string, std::string> headers;  // by lower-case name
    std::string interruption;                    // why the transfer broke off, if it did; trying again may help

    bool has_success_status() const { return status == 200 || status == 206; }
    std::string header(const std::string& name) const;  // empty if absent
};

// Keeps connections open between requests. For one thread at a time.
class HttpClient {
public:
    static constexpr int kMaxRedirects = 10;

    // `token` goes to the origins of `trusted` and to no other.
    HttpClient(std::vector<Url> trusted, const std::string& token, std::chrono::seconds stall_limit);

    // Follows redirects. Throws for what another try would not mend, such as a bad certificate.
    HttpResponse get(const HttpRequest& request);

private:
    HttpResponse get_once(const Url& url, const HttpRequest& request);

    std::vector<Url> trusted_;
    std::string authorization_;
    std::unique_ptr<void, void (*)(void*)> handle_;
};

}  // namespace kerf
