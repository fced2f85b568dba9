#include "base/os/descriptors.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

namespace kerf {

int open_descriptor(const std::filesystem::path& path, int flags, unsigned mode) {
    const int opened = ::open(path.c_str(), flags | O_CLOEXEC, mode);
    if (opened < 0 || opened > STDERR_FILENO) return opened;
    const int moved = ::fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(opened);
    return moved;
}

void occupy_standard_descriptors() {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor)
        if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // it takes the lowest free number
}

bool is_standard_input(const std::filesystem::path& path) {
    struct stat named {};
    struct stat input {};
    return ::stat(path.c_str(), &named) == 0 && ::fstat(STDIN_FILENO, &input) == 0 && named.st_dev == input.st_dev &&
           named.st_ino == input.st_ino;
}

bool await_standard_input(int milliseconds) {
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    return ::poll(&input, 1, milliseconds) != 0;
}

}  // namespace kerf
