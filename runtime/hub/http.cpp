#include "runtime/hub/http.h"

#include <algorithm>
#include <array>
#include <exception>
#include <new>

#include "base/ascii.h"
#include "base/error.h"
#include "base/os/machine.h"
#include "runtime/hub/curl_api.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

// Of headers, and of the body of a redirect or an error, together.
constexpr size_t kMaxOverheadBytes = 256 << 10;

// One request and its response. No exception may pass through libcurl, so they wait in `failure`.
struct Transfer {
    const HttpRequest& request;
    HttpResponse response;
    uint64_t to_skip = 0;
    size_t overhead = 0;
    std::exception_ptr failure;

    void count_overhead(std::string_view bytes) {
        if ((overhead += bytes.size()) > kMaxOverheadBytes)
            throw Error(Status::network, "{} answered with status {} and more than {} of text", response.url.origin,
                        response.status, bytes_text(kMaxOverheadBytes));
    }

    // curl_easy_header would do this, but needs libcurl 7.83, and Ubuntu 22.04 has 7.81.
    void take_header(std::string_view line) {
        count_overhead(line);
        if (line.starts_with("HTTP/")) {  // which comes twice behind a proxy
            response.status = static_cast<int>(ascii::leading_number(line.substr(line.find(' ') + 1, 3)).value_or(0));
            response.headers.clear();
        } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
            response.headers[ascii::lower(line.substr(0, colon))] = ascii::trim(line.substr(colon + 1));
        } else if (ascii::trim(line).empty()) {
            end_headers();
        }
    }

    void end_headers() {
        to_skip = response.status == 200 ? request.first_byte : 0;
        const std::string range = response.header("content-range");
        if (response.status == 206 && !range.starts_with(text("bytes {}-", request.first_byte)))
            throw Error(Status::network, "{} was asked for bytes from {} on, but sent the range {}",
                        response.url.origin, request.first_byte, excerpt(range));
    }

    void take_body(std::string_view bytes) {
        if (!response.has_success_status()) return count_overhead(bytes);
        const size_t skipped = std::min<uint64_t>(to_skip, bytes.size());
        to_skip -= skipped;
        if (skipped < bytes.size()) request.receive(bytes.substr(skipped));
    }

    template <class Action>
    bool succeeds(const Action& action) noexcept {
        try {
            if (!failure) action();
        } catch (...) {
            failure = std::current_exception();
        }
        return !failure;
    }
};

template <void (Transfer::*take)(std::string_view)>
size_t on_bytes(char* data, size_t, size_t size, void* context) {
    Transfer& transfer = *static_cast<Transfer*>(context);
    return transfer.succeeds([&] { (transfer.*take)({data, size}); }) ? size : 0;
}

int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    Transfer& transfer = *static_cast<Transfer*>(context);
    return transfer.request.tick && !transfer.succeeds(transfer.request.tick);
}

bool is_redirect(int status) { return (status >= 301 && status <= 303) || status == 307 || status == 308; }

}  // namespace

Url Url::parse(const std::string& reference, const Url* base) {
    const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl().url(), curl().url_cleanup);
    if (!url) throw std::bad_alloc();
    const auto set = [&](const std::string& to) {
        return curl().url_set(url.get(), CURLUPART_URL, to.c_str(), 0) == 0;
    };
    const auto get = [&](CURLUPart part, unsigned flags) {
        char* value = nullptr;
        curl().url_get(url.get(), part, &value, flags);
        const std::unique_ptr<char, void (*)(void*)> owner(value, curl().free);
        return std::string(value ? value : "");
    };
    const std::string scheme = (!base || set(base->whole)) && set(reference) ? get(CURLUPART_SCHEME, 0) : "";
    if (scheme != "http" && scheme != "https")
        throw Error(Status::network, "{} is not an http:// or https:// address", excerpt(reference));
    if (base && base->origin.starts_with("https:") && scheme == "http")
        throw Error(Status::network, "{} points to an address without encryption, which kerf does not follow",
                    base->origin);
    return {get(CURLUPART_URL, 0),
            text("{}://{}:{}", scheme, ascii::lower(get(CURLUPART_HOST, 0)), get(CURLUPART_PORT, CURLU_DEFAULT_PORT))};
}

std::string HttpResponse::header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(std::vector<Url> trusted, const std::string& token, std::chrono::seconds stall_limit)
    : trusted_(std::move(trusted)),
      authorization_(token.empty() ? "" : "Authorization: Bearer " + token),
      handle_(curl().easy_init(), curl().easy_cleanup) {
    if (!handle_) throw std::bad_alloc();
    if (ascii::has_control(token))
        throw Error(Status::invalid_argument, "the access token holds a control character; copy it again");
    const auto set = [&](CURLoption option, auto value) { curl().easy_setopt(handle_.get(), option, value); };
    const long seconds = stall_limit.count();
    set(CURLOPT_USERAGENT, "kerf");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, std::min(seconds, 15L));
    set(CURLOPT_LOW_SPEED_LIMIT, 100L);  // bytes a second
    set(CURLOPT_LOW_SPEED_TIME, seconds);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_HEADERFUNCTION, &on_bytes<&Transfer::take_header>);
    set(CURLOPT_WRITEFUNCTION, &on_bytes<&Transfer::take_body>);
    set(CURLOPT_XFERINFOFUNCTION, &on_tick);
    set(CURLOPT_NOPROGRESS, 0L);
    // The curl program reads these, but its library does not. The later one wins.
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"})
        if (const std::optional<std::string> file = environment(variable)) set(CURLOPT_CAINFO, file->c_str());
    if (const std::optional<std::string> folder = environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
}

// Redirects are followed here, since libcurl's rule for passing credentials on has differed between its versions.
HttpResponse HttpClient::get(const HttpRequest& request) {
    Url url = request.url;
    for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
        HttpResponse response = get_once(url, request);
        const std::string location = response.header("location");
        if (!is_redirect(response.status) || location.empty()) return response;
        url = Url::parse(location, &response.url);
    }
    throw Error(Status::network, "{} redirects more than {} times", request.url.origin, kMaxRedirects);
}

HttpResponse HttpClient::get_once(const Url& url, const HttpRequest& request) {
    Transfer transfer{request, {url}};
    curl_slist authorization{authorization_.data(), nullptr};
    const std::string range =
        text("{}-{}", request.first_byte, request.last_byte ? std::to_string(*request.last_byte) : "");
    std::array<char, CURL_ERROR_SIZE> detail{};

    const auto set = [&](CURLoption option, auto value) { curl().easy_setopt(handle_.get(), option, value); };
    set(CURLOPT_URL, url.whole.c_str());
    const bool trusted = std::ranges::count(trusted_, url.origin, &Url::origin) > 0;
    set(CURLOPT_HTTPHEADER, trusted && !authorization_.empty() ? &authorization : nullptr);
    set(CURLOPT_RANGE, request.first_byte > 0 || request.last_byte ? range.c_str() : nullptr);
    set(CURLOPT_ERRORBUFFER, detail.data());
    for (const CURLoption context : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
        set(context, &transfer);
    const CURLcode code = curl().easy_perform(handle_.get());
    set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));

    if (transfer.failure) std::rethrow_exception(transfer.failure);
    if (code != CURLE_OK) transfer.response.interruption = detail[0] ? detail.data() : curl().easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        throw Error(Status::network,
                    "cannot verify the certificate of {}: {}; install ca-certificates, or name the right bundle in "
                    "CURL_CA_BUNDLE or SSL_CERT_FILE",
                    url.origin, transfer.response.interruption);
    return std::move(transfer.response);
}

}  // namespace kerf
