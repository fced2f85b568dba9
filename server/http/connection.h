// A client's stream of bytes, on which every wait has a deadline and can be interrupted.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace kerf::server {

using Clock = std::chrono::steady_clock;

// Thrown when the peer has left or has stopped reading, so that nothing more can be said to it.
struct Disconnected {};

// One thread uses it. Once the server is stopping, receiving and sending no longer wait.
class Connection {
public:
    virtual ~Connection() = default;

    // Appends what has arrived. False if the deadline has passed or the server is stopping.
    virtual bool receive(std::string& buffer, Clock::time_point deadline) = 0;

    // `patience` is how long the peer may take nothing.
    virtual void send(std::string_view bytes, Clock::duration patience) = 0;

    // What ends a `sleep`, or else the next one. Any thread may call the result, even when the connection is gone.
    virtual std::function<void()> waker() const = 0;

    // Until it is woken, or the deadline. Throws as soon as the peer hangs up.
    virtual void sleep(Clock::time_point deadline) = 0;

    // Closing with input unread resets the connection, which can cost the peer our last response. So this ends our
    // side, and discards what comes until the peer ends its own.
    virtual void linger(Clock::time_point deadline) = 0;
};

}  // namespace kerf::server
