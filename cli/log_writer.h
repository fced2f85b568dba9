// A server's log, which must not hold up the server.
#pragma once

#include <memory>
#include <string>
#include <thread>

namespace kerf::cli {

// Writes to stderr from a thread of its own. If nobody reads that, lines are dropped, and counted once somebody does.
class LogWriter {
public:
    LogWriter();
    LogWriter(const LogWriter&) = delete;
    LogWriter& operator=(const LogWriter&) = delete;
    ~LogWriter();  // waits for what is queued, but only for a moment

    void write(std::string_view line);

private:
    struct Queue;
    std::shared_ptr<Queue> queue_;  // the thread may outlive this object
    std::thread thread_;
};

}  // namespace kerf::cli
