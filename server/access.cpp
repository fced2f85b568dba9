#include "server/access.h"

#include "base/ascii.h"
#include "base/setting.h"
#include "base/text.h"
#include "runtime/text/excerpt.h"

namespace kerf::server {
namespace {

bool lists(const std::vector<std::string>& names, const std::string& name) {
    return std::ranges::any_of(
        names, [&](const std::string& listed) { return listed == "*" || ascii::lower(listed) == ascii::lower(name); });
}

// From "name:8080" or "[::1]:8080".
std::string without_port(std::string host) {
    const size_t colon = host.find_last_not_of("0123456789");
    if (colon != std::string::npos && host[colon] == ':') host.resize(colon);
    return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

// In a time that does not tell how much of the key was right.
bool is_key(std::string_view given, std::string_view key) {
    size_t difference = given.size() ^ key.size();
    for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ key[i % key.size()]);
    return difference == 0;
}

}  // namespace

bool Access::admit(Exchange& exchange) const {
    const RequestHead& head = exchange.head();
    // A web page can point a name of its own at 127.0.0.1, but the browser then sends that name.
    const std::string host = ascii::lower(without_port(head.header("host")));
    if (!any_host && !host.empty() && host != "localhost" && !is_loopback_address(host) && !lists(hosts, host))
        throw Refusal(
            403, text("the Host {} is not this machine; {} admits it", excerpt(host), setting(Setting::allowed_host)));

    const std::string origin = head.header("origin");
    if (origin.empty()) return true;
    const bool preflight = head.method == "OPTIONS";
    if (!lists(origins, origin)) {
        // A browser asks before it posts JSON for a page, but posts other types unasked.
        const bool unasked =
            head.method == "POST" && !ascii::lower(head.header("content-type")).starts_with("application/json");
        if (preflight || unasked)
            throw Refusal(403, text("pages from {} may not call this server; {} admits them", excerpt(origin),
                                    setting(Setting::cors_origin)));
        return true;
    }
    exchange.add_header("Access-Control-Allow-Origin", origin);
    exchange.add_header("Vary", "Origin");
    if (!preflight) return true;
    exchange.add_header("Access-Control-Allow-Methods", "GET, POST");
    exchange.add_header("Access-Control-Allow-Headers", head.header("access-control-request-headers"));
    exchange.add_header("Access-Control-Max-Age", "600");
    exchange.respond(204, {});
    return false;
}

size_t Access::check_key(Exchange& exchange) const {
    if (api_keys.empty()) return 0;
    constexpr std::string_view kScheme = "bearer ";
    const std::string given = exchange.head().header("authorization");
    const std::string bearer = ascii::lower(given).starts_with(kScheme) ? given.substr(kScheme.size()) : "";
    for (const std::string& token : {bearer, exchange.head().header("x-api-key")})
        for (size_t index = 0; index < api_keys.size(); ++index)
            if (is_key(ascii::trim(token), api_keys[index])) return index;
    exchange.add_header("WWW-Authenticate", "Bearer");
    throw Refusal(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`",
                  "", "invalid_api_key");
}

}  // namespace kerf::server
