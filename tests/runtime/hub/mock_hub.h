// A stand-in for the Hugging Face hub, on loopback.
#pragma once

#include <functional>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace kerf::test {

struct Request {
    std::string target;
    std::string authorization;
    size_t first_byte = 0;
    std::optional<size_t> last_byte;
};

struct Reply {
    int status = 200;
    std::vector<std::string> headers;
    std::string body;
    size_t cut_after = std::string::npos;  // bytes of the body that are sent
    bool then_stall = false;               // keeps the connection open until the client gives up
};

// Serves one request to a connection, each connection on a thread of its own.
class MockServer {
public:
    explicit MockServer(std::function<Reply(const Request&)> answer);
    MockServer(const MockServer&) = delete;
    MockServer& operator=(const MockServer&) = delete;
    ~MockServer();

    const std::string& url() const { return url_; }
    std::vector<Request> requests(const std::string& target_part = "") const;
    void forget_requests();

    // Lets `change` alter the replies to the next `times` requests whose target holds `target_part`.
    void tamper(const std::string& target_part, int times, const std::function<void(Reply&)>& change);

private:
    struct Tampering {
        std::string target_part;
        int times = 0;
        std::function<void(Reply&)> change;
    };

    void serve(int connection);

    std::function<Reply(const Request&)> answer_;
    int listener_;
    std::string url_;
    std::list<std::future<void>> connections_;
    mutable std::mutex mutex_;
    std::vector<Request> requests_;
    Tampering tampering_;
    std::thread thread_;
};

// Holds the repository org/name. Like the real hub it lists files in pages, redirects to itself for small ones, and
// to a second server for weights.
class MockHub {
public:
    using Files = std::map<std::string, std::string>;

    // Makes a commit on a branch, and returns its id.
    std::string publish(const Files& files, const std::string& branch = "main");

    // For the commits that follow.
    void use_sha256() { sha256_ = true; }

    static std::string digest(const std::string& path, const std::string& content);

private:
    Reply answer_as_hub(const Request& request);
    Reply answer_with_file(const Request& request);
    Reply listing(const std::string& commit, size_t first) const;

    std::mutex mutex_;
    std::map<std::string, Files> commits_;
    std::map<std::string, std::string> branches_;
    bool sha256_ = false;

public:
    MockServer storage{[this](const Request& request) { return answer_with_file(request); }};
    MockServer site{[this](const Request& request) { return answer_as_hub(request); }};
};

}  // namespace kerf::test
