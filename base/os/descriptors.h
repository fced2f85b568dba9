// File descriptors, and keeping files off the numbers of the standard streams.
#pragma once

#include <filesystem>

namespace kerf {

// open(2) with O_CLOEXEC, but never as 0, 1 or 2: if a host has closed those, what it prints must not reach our file.
int open_descriptor(const std::filesystem::path& path, int flags, unsigned mode = 0);

// For a program's start. Any of 0, 1 and 2 that is closed would go to the next file or socket that a library opens, so
// this fills it with a stream that is empty to read and fails to be written.
void occupy_standard_descriptors();

// Whether `path` is what descriptor 0 reads, as /dev/stdin is.
bool is_standard_input(const std::filesystem::path& path);

// False if reading descriptor 0 would still block after this long.
bool await_standard_input(int milliseconds);

}  // namespace kerf
