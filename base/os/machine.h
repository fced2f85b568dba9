// What this process is given: its variables, cores and memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kerf {

// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

// Physical cores that this process may use, within its affinity mask and its container's quota.
int usable_cores();

// Memory that can be had without swapping, within the container's limit.
uint64_t available_host_memory();

// What `ulimit -v` and `ulimit -d` let this process map beyond what it has. UINT64_MAX if they set no limit.
uint64_t available_address_space();

std::string cpu_name();

}  // namespace kerf
