#include "runtime/hub/hub_client.h"

#include <thread>
#include <utility>

#include "base/ascii.h"
#include "base/cancel.h"
#include "base/error.h"
#include "base/os/files.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxDocumentBytes = 32 << 20;
constexpr int kMaxPages = 1000;
constexpr uint64_t kLongestPauseSeconds = 330;  // the hub's windows last 300

std::vector<Url> trusted_urls(const HubSettings& settings) {
    if (!settings.endpoint.starts_with("http://") && !settings.endpoint.starts_with("https://"))
        throw Error(Status::invalid_argument, "HF_ENDPOINT is {}, but must start with https:// or http://",
                    excerpt(settings.endpoint));
    std::vector<Url> urls{Url::parse(settings.endpoint)};
    for (const std::string& endpoint : settings.official_endpoints) urls.push_back(Url::parse(endpoint));
    return urls;
}

std::string escaped(const std::string& name, std::string_view spared = "") {
    std::string result;
    for (const char c : name) {
        const bool stays = ascii::is_unreserved(c) || spared.find(c) != std::string_view::npos;
        result += stays ? std::string(1, c) : text("%{:02X}", static_cast<uint8_t>(c));
    }
    return result;
}

// From `Link: <URL>; rel="next"`. Empty on the last page.
std::string next_page(const HttpResponse& response) {
    const std::string links = response.header("link");
    const size_t relation = links.find("rel=\"next\"");
    const size_t open = links.rfind('<', relation), close = links.rfind('>', relation);
    return relation != std::string::npos && open < close ? links.substr(open + 1, close - open - 1) : "";
}

// The hub says `RateLimit: "api";r=REQUESTS_LEFT;t=SECONDS_LEFT` of its window. While requests are left, it was another
// limit that was hit. Other servers say Retry-After.
uint64_t requested_pause_seconds(const HttpResponse& response) {
    std::string limit = response.header("ratelimit");
    std::erase(limit, ' ');
    const auto field = [&](std::string_view key) {
        const size_t at = limit.find(key);
        return at == std::string::npos ? std::nullopt : ascii::leading_number(limit.substr(at + key.size()));
    };
    if (response.status == 429 && field(";r=") == 0U && field(";t=")) return field(";t=").value_or(0);
    return ascii::leading_number(response.header("retry-after")).value_or(0);
}

RepositoryFile file_of(const Json& entry) {
    RepositoryFile file{static_cast<uint64_t>(entry["size"].integer("a file's size in the hub's listing")),
                        entry["oid"].string("a file's oid in the hub's listing")};
    if (entry["lfs"].is_object()) file.lfs_sha256 = entry["lfs"]["oid"].string("a file's LFS oid in the hub's listing");
    if (entry["xetHash"].is_string()) file.xet_hash = entry["xetHash"].string("xetHash");
    return file;
}

std::string source_of_token(const HubSettings& settings) {
    return settings.token_switch == "HF_TOKEN" ? "HF_TOKEN, or `hf auth login`" : settings.token_switch;
}

}  // namespace

HubClient::HubClient(const HubSettings& settings, std::string repository)
    : settings_(settings),
      repository_(std::move(repository)),
      http_(trusted_urls(settings), settings.token, settings.stall_limit) {}

Revision HubClient::revision(const std::string& name) {
    const std::string source = text("the hub's description of {}", repository_);
    std::string body;
    get_document(Url::parse(text("{}/api/models/{}/revision/{}", settings_.endpoint, repository_, escaped(name))),
                 text("the revision {} of {}", excerpt(name), repository_), body);
    Revision revision{Json::parse(body, source)["sha"].string("the commit in " + source)};
    if (!is_git_id(revision.commit) || (is_git_id(name) && revision.commit != name))
        throw Error(Status::bad_file, "{} gives {} as its commit", source, excerpt(revision.commit));

    try {
        revision.files = list_files(revision.commit);
    } catch (const Error& error) {
        // A mirror of branches may have no list for a commit. Its files still come by commit, and must match the list.
        if (error.status() != Status::not_found || is_git_id(name)) throw;
        revision.files = list_files(name);
    }
    return revision;
}

std::map<std::string, RepositoryFile> HubClient::list_files(const std::string& name) {
    const std::string source = text("the hub's description of {}", repository_);
    Url page =
        Url::parse(text("{}/api/models/{}/tree/{}?recursive=true", settings_.endpoint, repository_, escaped(name)));
    std::map<std::string, RepositoryFile> files;
    std::string body;
    for (int pages = 0; pages < kMaxPages; ++pages) {
        const HttpResponse response = get_document(page, "the file list of " + repository_, body);
        const Json entries = Json::parse(body, source);
        for (const Json& entry : entries.array(source)) {
            if (entry["type"] != "file") continue;
            const std::string& path = entry["path"].string("a file's path in the hub's listing");
            const RepositoryFile file = file_of(entry);
            if (file.lfs_sha256.starts_with('*')) report_gate();  // the hub hides digests from those without access
            if (!file.is_well_formed())
                throw Error(Status::bad_file, "{} has a malformed size or checksum for {}", source, excerpt(path));
            files[path] = file;
        }
        if (files.size() > Revision::kMaxFiles) break;
        const std::string next = next_page(response);
        if (next.empty()) return files;
        page = Url::parse(next, &response.url);
    }
    throw Error(Status::unsupported, "{} has more than {} files or {} pages", source, Revision::kMaxFiles, kMaxPages);
}

HttpResponse HubClient::get(HttpRequest request) {
    throw_if_cancelled(settings_.cancel);
    request.tick = [this, tick = std::move(request.tick)] {
        throw_if_cancelled(settings_.cancel);
        if (tick) tick();
    };
    return http_.get(request);
}

HttpResponse HubClient::get_document(const Url& url, const std::string& what, std::string& body) {
    const auto receive = [&](std::string_view bytes) {
        if (body.append(bytes).size() > kMaxDocumentBytes)
            throw Error(Status::unsupported, "{} is larger than {}", what, bytes_text(kMaxDocumentBytes));
    };
    for (int failures = 1;; ++failures) {
        body.clear();
        HttpResponse response = get({.url = url, .receive = receive});
        if (response.has_success_status() && response.interruption.empty()) return response;
        prepare_retry(response, failures, what, [] {});
    }
}

bool HubClient::read(const Revision& revision, const std::string& path, uint64_t offset,
                     const std::function<void(std::string_view)>& receive, const std::function<void()>& tick,
                     uint64_t end) {
    struct HasEnough {};
    const uint64_t size = revision.files.at(path).size;
    const std::string what = text("{} of {}", path, repository_);
    const Url url =
        Url::parse(text("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, revision.commit, escaped(path, "/")));
    const auto take = [&](std::string_view bytes) {
        if (bytes.size() > size - offset)
            throw Error(Status::network, "the hub sent more than the {} bytes that it lists for {}", size, what);
        const std::string_view wanted = bytes.substr(0, end - offset);
        receive(wanted);
        offset += wanted.size();
        if (wanted.size() < bytes.size()) throw HasEnough();
    };
    end = std::min(end, size);
    for (int failures = 0; offset < end;) {
        const uint64_t start = offset;
        const std::optional<uint64_t> last_byte = start > 0 || end < size ? std::optional(end - 1) : std::nullopt;
        const bool is_shortcut = std::exchange(redirected_from_, {}).whole == url.whole;
        HttpResponse response;
        try {
            response = get({is_shortcut ? redirected_to_ : url, start, take, tick, last_byte});
        } catch (const HasEnough&) {
            return false;
        }
        if (offset == end) {
            redirected_from_ = url;
            redirected_to_ = response.url;
            break;
        }
        if (is_shortcut && offset == start) continue;  // such addresses expire
        if (response.has_success_status() && response.interruption.empty()) response.interruption = "it ended early";
        failures = offset > start ? 1 : failures + 1;
        prepare_retry(response, failures, what, tick);
    }
    return true;
}

Json HubClient::read_json(const Revision& revision, const std::string& path) {
    const std::string what = text("{} of {}", path, repository_);
    if (revision.files.at(path).size > kMaxTextFileBytes)
        throw Error(Status::unsupported, "{} is larger than {}", what, bytes_text(kMaxTextFileBytes));
    std::string content;
    read(
        revision, path, 0, [&](std::string_view bytes) { content += bytes; }, [] {});
    drop_byte_order_mark(content);
    return Json::parse(content, what);
}

void HubClient::prepare_retry(const HttpResponse& response, int failures, const std::string& what,
                              const std::function<void()>& tick) const {
    const bool busy = response.status == 408 || response.status == 429 || response.status >= 500;
    if (!busy && (response.status >= 400 || response.interruption.empty())) report_refusal(response, what);

    const uint64_t requested = requested_pause_seconds(response);
    if (response.status == 429 && (requested > kLongestPauseSeconds || failures >= settings_.attempts))
        throw Error(Status::network, "cannot get {}: the hub is limiting requests (HTTP 429); try again {}{}", what,
                    requested ? text("in {} seconds", requested) : "later",
                    settings_.token.empty() ? text(", or set {} for a higher limit", settings_.token_switch) : "");
    if (failures >= settings_.attempts)
        throw Error(Status::network,
                    "cannot get {} from {} in {} attempts: {}; check the connection and try again, which resumes", what,
                    response.url.origin, failures, busy ? text("HTTP {}", response.status) : response.interruption);

    if (requested > 0)
        settings_.warn(text("{} {}; waiting {} seconds", response.url.origin,
                            response.status == 429 ? "is limiting requests" : "is busy",
                            std::min(requested, kLongestPauseSeconds)));
    const std::chrono::milliseconds pause =
        std::max<std::chrono::milliseconds>(settings_.first_retry_delay * (1 << std::min(failures - 1, 6)),
                                            std::chrono::seconds(std::min(requested, kLongestPauseSeconds)));
    for (std::chrono::milliseconds left = pause; left > 0ms; left -= 100ms) {
        throw_if_cancelled(settings_.cancel);
        tick();
        std::this_thread::sleep_for(std::min(left, 100ms));
    }
}

void HubClient::report_refusal(const HttpResponse& response, const std::string& what) const {
    const std::string code = response.header("x-error-code"), message = response.header("x-error-message");
    const std::string said = text("HTTP {}{}", response.status, message.empty() ? "" : ", " + excerpt(message));
    if (code == "GatedRepo") report_gate();
    if (code == "RevisionNotFound")
        throw Error(Status::not_found, "{} does not have {}; see its branches and tags at {}/{}/tree/main",
                    settings_.endpoint, what, settings_.endpoint, repository_);
    if (response.status == 401 && !settings_.token.empty() && code != "RepoNotFound")
        throw Error(
            Status::not_found,
            "{} will not give {} to your token ({}); it may have expired, so renew it ({}), and check the spelling",
            settings_.endpoint, what, said, source_of_token(settings_));
    // Without a valid token, the hub answers alike for a repository that is private and one that does not exist.
    if (code == "RepoNotFound" || response.status == 401)
        throw Error(Status::not_found, "{} is neither a local path nor a model on {} ({}); check the spelling, {}",
                    repository_, settings_.endpoint, said,
                    settings_.token.empty()
                        ? text("or set {} if it is private", settings_.token_switch)
                        : text("and that your token ({}) has not expired and may read it", source_of_token(settings_)));
    throw Error(response.status == 404 ? Status::not_found : Status::network,
                "{} will not give {} ({}); check the name, and that the model is open to you there",
                response.url.origin, what, said);
}

void HubClient::report_gate() const {
    throw Error(Status::not_found, "{0} is gated; ask for access at {1}/{0}, {2}", repository_, settings_.endpoint,
                settings_.token.empty()
                    ? text("and set {} to a token of that account", settings_.token_switch)
                    : text("with the account that your token ({}) belongs to", source_of_token(settings_)));
}

}  // namespace kerf
