// Answering a request blocks, so each connection has a thread, which reads and writes its own socket. Asio's event loop
// has one more, and only tells the others when a socket is ready. A streamed token thus never passes through the loop.
#include "server/http/listener.h"

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>  // Asio is slow to compile, so no header includes it
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <condition_variable>
#include <csignal>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/setting.h"

namespace kerf::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr size_t kBlockBytes = 64 << 10;
constexpr size_t kMaxReadAhead = 256 << 10;  // about what the kernel itself takes in for a socket that is not read

enum Cause : uint8_t { kReadable = 1, kWritable = 2, kWoken = 4, kStopping = 8 };

// What the thread of one socket sleeps on.
class Waiter : public std::enable_shared_from_this<Waiter> {
public:
    // For any thread.
    void raise(Cause cause) {
        const std::lock_guard lock(mutex_);
        raised_ |= cause;
        changed_.notify_one();
    }

    // Has kReadable or kWritable raised once that holds, or the socket has failed. It may also be raised in vain.
    void watch(auto& socket, Cause cause) {
        if (watched_ & cause) return;
        socket.async_wait(cause == kReadable ? tcp::socket::wait_read : tcp::socket::wait_write,
                          [self = shared_from_this(), cause](const ErrorCode&) { self->raise(cause); });
        watched_ |= cause;
    }

    // Takes those of the causes that are raised, of which only kStopping stays so. None if the deadline came first.
    unsigned wait(unsigned causes, Clock::time_point deadline) {
        std::unique_lock lock(mutex_);
        changed_.wait_until(lock, deadline, [&] { return raised_ & causes; });
        const unsigned taken = raised_ & causes;
        raised_ &= ~taken | kStopping;
        watched_ &= ~taken;
        return taken;
    }

    bool is_stopping() {
        const std::lock_guard lock(mutex_);
        return raised_ & kStopping;
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    unsigned raised_ = 0, watched_ = 0;
};

class TcpConnection final : public Connection {
public:
    TcpConnection(tcp::socket socket, std::shared_ptr<Waiter> waiter)
        : socket_(std::move(socket)), waiter_(std::move(waiter)) {
        socket_.non_blocking(true);
        ErrorCode ignored;
        socket_.set_option(tcp::no_delay(true), ignored);  // NOLINT(bugprone-unused-return-value)
    }

    bool receive(std::string& buffer, Clock::time_point deadline) override {
        while (Clock::now() < deadline && !waiter_->is_stopping()) {
            if (!read_ahead_.empty()) {
                buffer += std::exchange(read_ahead_, {});
                return true;
            }
            if (read_into(buffer)) return true;
            waiter_->watch(socket_, kReadable);
            waiter_->wait(kReadable | kStopping, deadline);
        }
        return false;
    }

    void send(std::string_view bytes, Clock::duration patience) override {
        for (Clock::time_point deadline = Clock::now() + patience; !bytes.empty();) {
            ErrorCode failure;
            bytes.remove_prefix(socket_.write_some(asio::buffer(bytes.data(), bytes.size()), failure));
            if (!failure) {
                deadline = Clock::now() + patience;
                continue;
            }
            if (failure != asio::error::would_block) throw Disconnected();
            waiter_->watch(socket_, kWritable);
            if (waiter_->wait(kWritable | kStopping, deadline) != kWritable) throw Disconnected();
        }
    }

    std::function<void()> waker() const override {
        return [waiter = waiter_] { waiter->raise(kWoken); };
    }

    // A hang-up shows only as the end of the input, so requests that are pipelined before it have to be read.
    void sleep(Clock::time_point deadline) override {
        for (unsigned causes = kReadable; causes == kReadable;) {
            if (read_ahead_.size() < kMaxReadAhead) waiter_->watch(socket_, kReadable);
            causes = waiter_->wait(kReadable | kWoken, deadline);
            while ((causes & kReadable) && read_ahead_.size() < kMaxReadAhead && read_into(read_ahead_)) {
            }
        }
    }

    void linger(Clock::time_point deadline) override {
        ErrorCode ignored;
        socket_.shutdown(tcp::socket::shutdown_send, ignored);  // NOLINT(bugprone-unused-return-value)
        for (std::string discarded; receive(discarded, deadline);) discarded.clear();
    }

private:
    // False if nothing has arrived.
    bool read_into(std::string& buffer) {
        char block[kBlockBytes];
        ErrorCode failure;
        buffer.append(block, socket_.read_some(asio::buffer(block), failure));
        if (failure && failure != asio::error::would_block) throw Disconnected();
        return !failure;
    }

    tcp::socket socket_;
    const std::shared_ptr<Waiter> waiter_;
    std::string read_ahead_;
};

bool is_loopback(const asio::ip::address& address) {
    if (address.is_v6() && address.to_v6().is_v4_mapped())
        return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).is_loopback();
    return address.is_loopback();
}

// IPv4 if there is a choice: every client can reach that.
tcp::endpoint resolve(asio::io_context& loop, const std::string& host, int port) {
    ErrorCode failure = asio::error::host_not_found;
    tcp::resolver::results_type found;
    if (!host.empty())
        found = tcp::resolver(loop).resolve(host, text("{}", port), tcp::resolver::numeric_service, failure);
    if (failure) throw Error(Status::network, "{} is no address: {}", setting(Setting::host, host), failure.message());
    const auto four =
        std::find_if(found.begin(), found.end(), [](const auto& entry) { return entry.endpoint().address().is_v4(); });
    return *(four == found.end() ? found.begin() : four);
}

}  // namespace

struct Listener::Parts {
    Parts(const std::string& host, int port)
        : acceptor(loop, resolve(loop, host, port)),  // with SO_REUSEADDR, so that a restart need not wait
          endpoint(acceptor.local_endpoint()) {
        acceptor.non_blocking(true);
        const std::string address = endpoint.address().to_string();
        url = text("http://{}:{}", endpoint.address().is_v6() ? text("[{}]", address) : address, endpoint.port());
        loop_thread = std::jthread([this] {
            const auto busy = asio::make_work_guard(loop);
            loop.run();
        });
    }
    ~Parts() { loop.stop(); }

    void await_signal() {
        signals.async_wait([this](const ErrorCode& failure, int /*number*/) {
            if (failure) return;
            on_signal();
            await_signal();
        });
    }

    asio::io_context loop;
    tcp::acceptor acceptor;
    const tcp::endpoint endpoint;
    std::string url;
    asio::signal_set signals{loop};
    std::function<void()> on_signal;
    const std::shared_ptr<Waiter> waiter = std::make_shared<Waiter>();
    std::vector<std::weak_ptr<Waiter>> waiters_of_connections;
    std::jthread loop_thread;
};

Listener::Listener(const std::string& host, int port) {
    try {
        parts_ = std::make_unique<Parts>(host, port);
    } catch (const boost::system::system_error& error) {
        if (error.code() == asio::error::address_in_use)
            throw Error(Status::network, "port {} on {} is in use; stop what listens there, or choose another {}", port,
                        host, setting(Setting::port));
        throw Error(Status::network, "cannot listen on port {} of {}: {}", port, host, error.code().message());
    }
}

Listener::~Listener() = default;

const std::string& Listener::url() const { return parts_->url; }

bool Listener::is_loopback() const { return server::is_loopback(parts_->endpoint.address()); }

void Listener::on_stop_signal(std::function<void()> handler) {
    parts_->on_signal = std::move(handler);
    for (const int number : {SIGTERM, SIGINT}) parts_->signals.add(number);
    parts_->await_signal();
}

std::unique_ptr<Connection> Listener::accept() {
    Waiter& waiter = *parts_->waiter;
    std::vector<std::weak_ptr<Waiter>>& others = parts_->waiters_of_connections;
    while (!waiter.is_stopping()) {
        ErrorCode failure;
        tcp::socket socket = parts_->acceptor.accept(failure);
        if (!failure) {
            std::erase_if(others, [](const std::weak_ptr<Waiter>& other) { return other.expired(); });
            const auto its_waiter = std::make_shared<Waiter>();
            others.push_back(its_waiter);
            return std::make_unique<TcpConnection>(std::move(socket), its_waiter);
        }
        if (failure == asio::error::would_block) {
            waiter.watch(parts_->acceptor, kReadable);
            waiter.wait(kReadable | kStopping, Clock::time_point::max());
        } else if (failure != asio::error::connection_aborted) {
            // Out of descriptors or buffers, the connection stays pending until others have ended.
            waiter.wait(kStopping, Clock::now() + std::chrono::milliseconds(50));
        }
    }
    for (const std::weak_ptr<Waiter>& other : others)
        if (const std::shared_ptr<Waiter> alive = other.lock()) alive->raise(kStopping);
    return nullptr;
}

void Listener::stop() { parts_->waiter->raise(kStopping); }

bool is_loopback_address(const std::string& address) {
    ErrorCode failure;
    const asio::ip::address parsed = asio::ip::make_address(address, failure);
    return !failure && address.find('%') == std::string::npos && is_loopback(parsed);  // any name may follow a %
}

}  // namespace kerf::server
