// The signal handler behind BusErrorGuard.
#pragma once

namespace kerf {

// Hold one while reading mapped files. The process has our handler for SIGBUS only as long as any exists, so a host is
// left as it was found. Bus errors outside our mappings go on to the handler that it replaced.
class BusErrorHandler {
public:
    BusErrorHandler();
    BusErrorHandler(const BusErrorHandler&) = delete;
    BusErrorHandler& operator=(const BusErrorHandler&) = delete;
    ~BusErrorHandler();
};

}  // namespace kerf
