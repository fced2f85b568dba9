#include "server/http/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/setting.h"

namespace kerf::server {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

struct Ready {
    bool socket, event;
};

// Neither is ready if the deadline has come. A socket that has failed counts as ready.
Ready wait(int socket, short wanted, const Event& event, Clock::time_point deadline) {
    pollfd watched[] = {{socket, wanted, 0}, {event.number(), POLLIN, 0}};
    while (true) {
        const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
        if (::poll(watched, 2, static_cast<int>(std::clamp<int64_t>(left, 0, INT32_MAX))) >= 0)
            return {watched[0].revents != 0, watched[1].revents != 0};
        if (errno != EINTR) throw Error(Status::network, "cannot wait for a socket: {}", last_error());
    }
}

void enable(int socket, int level, int option) {
    const int on = 1;
    ::setsockopt(socket, level, option, &on, sizeof on);
}

}  // namespace

Descriptor::~Descriptor() {
    if (number_ >= 0) ::close(number_);
}

Event::Event() : descriptor_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (number() < 0) throw Error(Status::io, "cannot make an event: {}; see `ulimit -n`", last_error());
}

void Event::set() const { ::eventfd_write(number(), 1); }

void Event::reset() const {
    eventfd_t count = 0;
    ::eventfd_read(number(), &count);
}

bool Event::is_set() const { return wait(-1, 0, *this, Clock::now()).event; }

bool Socket::receive(std::string& buffer, Clock::time_point deadline) {
    char block[1 << 16];
    while (Clock::now() < deadline) {
        if (wait(descriptor_.number(), POLLIN, stop_, deadline).event) break;
        const ssize_t count = ::recv(descriptor_.number(), block, sizeof block, 0);
        if (count > 0) {
            buffer.append(block, count);
            return true;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR)) throw Disconnected();
    }
    return false;
}

void Socket::send(std::string_view bytes, Clock::duration patience) {
    while (!bytes.empty()) {
        const ssize_t count = ::send(descriptor_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (count >= 0) {
            bytes.remove_prefix(count);
        } else if ((errno != EAGAIN && errno != EINTR) ||
                   !wait(descriptor_.number(), POLLOUT, stop_, Clock::now() + patience).socket) {
            throw Disconnected();
        }
    }
}

bool Socket::wait_for(const Event& event, Clock::time_point deadline) const {
    const Ready ready = wait(descriptor_.number(), POLLRDHUP, event, deadline);
    if (ready.socket) throw Disconnected();
    return ready.event;
}

void Socket::linger(Clock::time_point deadline) {
    ::shutdown(descriptor_.number(), SHUT_WR);
    for (std::string discarded; receive(discarded, deadline);) discarded.clear();
}

Listener::Listener(const std::string& host, int port) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int failure = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found))
        throw Error(Status::network, "{} is no address: {}", setting(Setting::host, host), ::gai_strerror(failure));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
    for (addrinfo* other = found; other && found->ai_family != AF_INET; other = other->ai_next)
        if (other->ai_family == AF_INET) found = other;  // IPv4 if there is a choice: every client can reach that

    const int socket =
        descriptor_.emplace(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)).number();
    if (socket < 0) throw Error(Status::network, "cannot open a socket for {}: {}", host, last_error());
    enable(socket, SOL_SOCKET, SO_REUSEADDR);  // a restart need not wait for the last run's connections to time out
    if (::bind(socket, found->ai_addr, found->ai_addrlen) != 0 || ::listen(socket, SOMAXCONN) != 0) {
        if (errno == EADDRINUSE)
            throw Error(Status::network, "port {} on {} is in use; stop what listens there, or choose another {}", port,
                        host, setting(Setting::port));
        throw Error(Status::network, "cannot listen on port {} of {}: {}", port, host, last_error());
    }

    char address[NI_MAXHOST], service[NI_MAXSERV];
    if (::getsockname(socket, found->ai_addr, &found->ai_addrlen) != 0 ||
        ::getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof address, service, sizeof service,
                      NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        throw Error(Status::network, "cannot tell which port of {} was taken: {}", host, last_error());
    url_ = text("http://{}:{}", found->ai_family == AF_INET6 ? text("[{}]", address) : address, service);
    loopback_ = is_loopback_address(address);
}

std::optional<Socket> Listener::accept(const Event& stop) const {
    while (!wait(descriptor_->number(), POLLIN, stop, Clock::time_point::max()).event) {
        Descriptor peer(::accept4(descriptor_->number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (peer.number() >= 0) {
            enable(peer.number(), IPPROTO_TCP, TCP_NODELAY);
            return Socket(std::move(peer), stop);
        }
        // Out of descriptors or buffers, the connection stays pending until others have ended.
        if (errno != EAGAIN && errno != ECONNABORTED) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    return std::nullopt;
}

bool is_loopback_address(const std::string& address) {
    in6_addr six{};
    uint8_t four[4];
    if (::inet_pton(AF_INET, address.c_str(), four) == 1) return four[0] == 127;
    return ::inet_pton(AF_INET6, address.c_str(), &six) == 1 &&
           (IN6_IS_ADDR_LOOPBACK(&six) || (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == 127));
}

}  // namespace kerf::server
