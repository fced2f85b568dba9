// TCP connections, and the signals that end a server.
#pragma once

#include <memory>

#include "server/http/connection.h"

namespace kerf::server {

// It outlives its connections.
class Listener {
public:
    // Port 0 takes a free one. Throws Status::network if the address cannot be had.
    Listener(const std::string& host, int port);
    ~Listener();

    const std::string& url() const;
    bool is_loopback() const;

    // From now on each SIGTERM and SIGINT calls `handler`, on the listener's own thread. Call it once.
    void on_stop_signal(std::function<void()> handler);

    // Null once it is stopped. By then, no connection's `receive` or `send` waits any more.
    std::unique_ptr<Connection> accept();

    // For any thread.
    void stop();

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

// Whether this is a loopback address in figures, such as 127.0.0.1 or ::1.
bool is_loopback_address(const std::string& address);

}  // namespace kerf::server
