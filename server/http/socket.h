// TCP sockets whose every wait has a deadline and can be interrupted.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace kerf::server {

using Clock = std::chrono::steady_clock;

class Descriptor {
public:
    explicit Descriptor(int number) : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    ~Descriptor();

    int number() const { return number_; }

private:
    int number_;
};

// A flag that can be waited for together with a socket.
class Event {
public:
    Event();

    void set() const;  // safe in a signal handler
    void reset() const;
    bool is_set() const;
    int number() const { return descriptor_.number(); }

private:
    Descriptor descriptor_;
};

// Thrown when the peer has left or has stopped reading, so that nothing more can be said to it.
struct Disconnected {};

// One connection. Once `stop` is set, receiving and sending no longer wait.
class Socket {
public:
    Socket(Descriptor descriptor, const Event& stop) : descriptor_(std::move(descriptor)), stop_(stop) {}

    // Appends what has arrived. False if the deadline has passed or the server is stopping.
    bool receive(std::string& buffer, Clock::time_point deadline);

    // `patience` is how long the peer may take nothing.
    void send(std::string_view bytes, Clock::duration patience);

    // False if the deadline came before the event. Throws as soon as the peer hangs up.
    bool wait_for(const Event& event, Clock::time_point deadline) const;

    // Closing with input unread resets the connection, which can cost the peer our last response. So this ends our
    // side, and discards what comes until the peer ends its own.
    void linger(Clock::time_point deadline);

private:
    Descriptor descriptor_;
    const Event& stop_;
};

class Listener {
public:
    // Port 0 takes a free one. Throws Status::network if the address cannot be had.
    Listener(const std::string& host, int port);

    const std::string& url() const { return url_; }
    bool is_loopback() const { return loopback_; }

    // Nothing once `stop` is set.
    std::optional<Socket> accept(const Event& stop) const;

private:
    std::optional<Descriptor> descriptor_;
    std::string url_;
    bool loopback_ = false;
};

// Whether this is a loopback address in figures, such as 127.0.0.1 or ::1.
bool is_loopback_address(const std::string& address);

}  // namespace kerf::server
