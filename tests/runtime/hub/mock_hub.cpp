#include "tests/runtime/hub/mock_hub.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json.h"

namespace kerf::test {
namespace {

bool is_large(const std::string& path) { return path.ends_with(".safetensors") || path.ends_with(".gguf"); }

std::string between(const std::string& string, const std::string& start, const std::string& end) {
    const size_t at = string.find(start);
    if (at == std::string::npos) return "";
    return string.substr(at + start.size(), string.find(end, at + start.size()) - at - start.size());
}

std::string unescape(std::string target) {
    for (size_t at = target.find('%'); at != std::string::npos; at = target.find('%', at + 1))
        target.replace(at, 3, 1, static_cast<char>(std::stoi(target.substr(at + 1, 2), nullptr, 16)));
    return target;
}

}  // namespace

MockServer::MockServer(std::function<Reply(const Request&)> answer)
    : answer_(std::move(answer)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_, generic, size) || ::listen(listener_, 16) || ::getsockname(listener_, generic, &size))
        throw Error(Status::io, "cannot listen on loopback");
    url_ = text("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::thread([this] {
        for (int connection; (connection = ::accept(listener_, nullptr, nullptr)) >= 0;) {
            connections_.remove_if([](const auto& served) {
                return served.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
            });
            connections_.push_back(std::async(std::launch::async, [this, connection] {
                serve(connection);
                ::close(connection);
            }));
        }
    });
}

MockServer::~MockServer() {
    ::shutdown(listener_, SHUT_RDWR);
    thread_.join();
    connections_.clear();
    ::close(listener_);
}

void MockServer::serve(int connection) {
    std::string head;
    char byte = 0;
    while (!head.ends_with("\r\n\r\n") && ::recv(connection, &byte, 1, 0) == 1) head += byte;
    Request request{between(head, "GET ", " "), between(head, "Authorization: ", "\r"),
                    std::stoull("0" + between(head, "Range: bytes=", "-"))};
    if (const std::string last = between(head, text("Range: bytes={}-", request.first_byte), "\r"); !last.empty())
        request.last_byte = std::stoull(last);
    Reply reply = answer_(request);
    {
        const std::lock_guard lock(mutex_);
        requests_.push_back(request);
        if (request.target.find(tampering_.target_part) != std::string::npos && tampering_.times-- > 0)
            tampering_.change(reply);
    }
    std::string message =
        text("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status, reply.body.size());
    for (const std::string& header : reply.headers) message += header + "\r\n";
    message += "\r\n" + reply.body.substr(0, reply.cut_after);
    ::send(connection, message.data(), message.size(), MSG_NOSIGNAL);
    if (reply.then_stall) ::recv(connection, &byte, 1, 0);
}

std::vector<Request> MockServer::requests(const std::string& target_part) const {
    const std::lock_guard lock(mutex_);
    std::vector<Request> found = requests_;
    std::erase_if(found, [&](const Request& request) { return request.target.find(target_part) == std::string::npos; });
    return found;
}

void MockServer::forget_requests() {
    const std::lock_guard lock(mutex_);
    requests_.clear();
}

void MockServer::tamper(const std::string& target_part, int times, const std::function<void(Reply&)>& change) {
    const std::lock_guard lock(mutex_);
    tampering_ = {target_part, times, change};
}

std::string MockHub::publish(const Files& files, const std::string& branch) {
    const std::lock_guard lock(mutex_);
    const std::string commit = text("{:0{}x}", commits_.size() + 1, sha256_ ? 64 : 40);
    commits_[commit] = files;
    return branches_[branch] = commit;
}

std::string MockHub::digest(const std::string& path, const std::string& content) {
    Checksum checksum = is_large(path) ? Checksum::sha256() : Checksum::git_blob(content.size());
    checksum.update(content);
    return checksum.digest();
}

Reply MockHub::answer_as_hub(const Request& request) {
    const std::string& target = request.target;
    if (target.starts_with("/content/")) return answer_with_file(request);
    const std::lock_guard lock(mutex_);
    if (const std::string name = unescape(between(target, "/api/models/org/name/revision/", "?")); !name.empty()) {
        const std::string commit = branches_.contains(name) ? branches_.at(name) : name;
        if (!commits_.contains(commit)) return {404, {"X-Error-Code: RevisionNotFound"}};
        return {.body = text(R"({{"sha": "{}"}})", commit)};
    }
    if (const std::string name = between(target, "/api/models/org/name/tree/", "?recursive=true"); !name.empty())
        return listing(branches_.contains(name) ? branches_.at(name) : name,
                       std::stoul("0" + between(target, "cursor=", "&")));
    if (const std::string commit = between(target, "/org/name/resolve/", "/"); !commit.empty())
        return {is_large(target) ? 302 : 307,
                {text("Location: {}/content/{}?commit={}", is_large(target) ? storage.url() : "",
                      between(target, commit + '/', "?"), commit)},
                "Redirecting"};
    return {401, {"X-Error-Message: Invalid username or password."}};
}

Reply MockHub::answer_with_file(const Request& request) {
    const std::lock_guard lock(mutex_);
    const auto commit = commits_.find(between(request.target, "?commit=", "&"));
    const std::string path = unescape(between(request.target, "/content/", "?"));
    if (commit == commits_.end() || !commit->second.contains(path)) return {404};
    const std::string& content = commit->second.at(path);
    if (request.first_byte == 0 && !request.last_byte) return {.body = content};
    if (request.first_byte >= content.size()) return {416};
    const size_t last = std::min(request.last_byte.value_or(SIZE_MAX), content.size() - 1);
    return {206,
            {text("Content-Range: bytes {}-{}/{}", request.first_byte, last, content.size())},
            content.substr(request.first_byte, last + 1 - request.first_byte)};
}

Reply MockHub::listing(const std::string& commit, size_t first) const {
    constexpr size_t kPage = 3;
    const Files& files = commits_.at(commit);
    Json::Array entries{Json::Object{{"type", "directory"}, {"path", "onnx"}}};
    for (size_t i = first; i < std::min(first + kPage, files.size()); ++i) {
        const auto& [path, content] = *std::next(files.begin(), static_cast<int>(i));
        Json entry = Json::Object{{"type", "file"}, {"path", path}, {"size", content.size()}};
        const std::string in_git = is_large(path) ? "pointer to " + path : content;
        entry.set("oid",
                  sha256_ ? digest(".gguf", text("blob {}", in_git.size()) + '\0' + in_git) : digest("", in_git));
        if (is_large(path)) entry.set("lfs", Json::Object{{"oid", digest(path, content)}, {"size", content.size()}});
        entries.push_back(entry);
    }
    Reply reply{.body = Json(entries).dump()};
    if (first + kPage < files.size())
        reply.headers = {text(R"(Link: <{}/api/models/org/name/tree/{}?recursive=true&cursor={}>; rel="next")",
                              site.url(), commit, first + kPage)};
    return reply;
}

}  // namespace kerf::test
