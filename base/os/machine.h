// What this process is given: its variables, cores and memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace kerf {

// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

// One logical CPU of each core, among those allowed: by default, those of the calling thread's affinity mask.
// Efficiency cores are left out, unless the others are few. `devices` is the folder /sys/devices.
std::vector<int> preferred_cpus(const std::vector<int>& allowed, const std::string& devices);
std::vector<int> preferred_cpus();

void keep_to_cpus(std::thread& thread, const std::vector<int>& cpus);

// How many of the preferred CPUs the container's quota lets this process use.
int usable_cores();

// Memory that can be had without swapping, within the container's limit.
uint64_t available_host_memory();

// What this process has taken of that: its resident pages, less those of files.
uint64_t own_host_memory();

// What `ulimit -v` and `ulimit -d` let this process map beyond what it has. UINT64_MAX if they set no limit.
uint64_t available_address_space();

std::string cpu_name();

}  // namespace kerf
