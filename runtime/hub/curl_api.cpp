#include "runtime/hub/curl_api.h"

#include "base/error.h"
#include "base/os/shared_library.h"

namespace kerf {
namespace {

CurlApi open_curl() {
    const std::optional<SharedLibrary> library = SharedLibrary::open({"libcurl.so.4", "libcurl-gnutls.so.4"});
    if (!library)
        throw Error(Status::unsupported, "downloading needs libcurl; install it, as with `sudo apt install libcurl4`");
    decltype(&curl_global_init) global_init = nullptr;
    library->bind(global_init, "curl_global_init");
    if (global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) throw Error(Status::network, "libcurl failed to start");

    CurlApi api{};
    library->bind(api.easy_init, "curl_easy_init");
    library->bind(api.easy_cleanup, "curl_easy_cleanup");
    library->bind(api.easy_setopt, "curl_easy_setopt");
    library->bind(api.easy_perform, "curl_easy_perform");
    library->bind(api.easy_strerror, "curl_easy_strerror");
    library->bind(api.url, "curl_url");
    library->bind(api.url_cleanup, "curl_url_cleanup");
    library->bind(api.url_set, "curl_url_set");
    library->bind(api.url_get, "curl_url_get");
    library->bind(api.free, "curl_free");
    return api;
}

}  // namespace

const CurlApi& curl() {
    static const CurlApi api = open_curl();
    return api;
}

}  // namespace kerf
