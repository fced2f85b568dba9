// Who may talk to the server.
#pragma once

#include <vector>

#include "server/http/http.h"

namespace kerf::server {

struct Access {
    std::vector<std::string> api_keys;  // none is needed if there is none
    std::vector<std::string> origins;   // of the web pages that may call; "*" is any
    std::vector<std::string> hosts;     // names by which the server may be reached, besides those of loopback
    bool any_host = false;

    // Throws Refusal, or adds the CORS headers that the response needs. False if that was a browser's preflight, which
    // has then been answered.
    bool admit(Exchange& exchange) const;

    // Throws Refusal, or returns which of the keys the client has; 0 if none is needed.
    size_t check_key(Exchange& exchange) const;
};

}  // namespace kerf::server
