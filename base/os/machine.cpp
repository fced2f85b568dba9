#include "base/os/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "base/numeric.h"
#include "base/text.h"

namespace kerf {
namespace {

// What follows `key` and its separators, on the first line of a system file that starts with it.
std::string system_field(const std::string& file, std::string_view key = "") {
    std::ifstream in(file);
    for (std::string line; std::getline(in, line);)
        if (line.starts_with(key))
            return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
    return "";
}

uint64_t system_number(const std::string& file, std::string_view key = "") {
    return std::strtoull(system_field(file, key).c_str(), nullptr, 10);
}

}  // namespace

std::optional<std::string> environment(const char* name) {
    const char* value = std::getenv(name);
    return value && *value ? std::optional<std::string>(value) : std::nullopt;
}

int usable_cores() {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    std::set<std::string> cores;  // hyperthreads of one core list the same siblings
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        const std::string siblings =
            system_field(text("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
        cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
    }
    uint64_t count = cores.size();
    const std::vector<std::string> limit = split(system_field("/sys/fs/cgroup/cpu.max"), ' ');
    if (limit.size() == 2) {
        const uint64_t quota = std::strtoull(limit[0].c_str(), nullptr, 10);
        const uint64_t period = std::strtoull(limit[1].c_str(), nullptr, 10);
        if (quota && period) count = std::min(count, ceil_div(quota, period));
    }
    return static_cast<int>(std::max<uint64_t>(count, 1));
}

uint64_t available_host_memory() {
    uint64_t available = system_number("/proc/meminfo", "MemAvailable") << 10;
    if (available == 0) available = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
    if (const uint64_t limit = system_number("/sys/fs/cgroup/memory.max")) {
        const std::string usage =
            "/sys/fs/cgroup/memory.stat";  // the page cache can be reclaimed, so it is not counted
        const uint64_t held = system_number(usage, "anon ") + system_number(usage, "shmem ");
        available = std::min(available, limit - std::min(limit, held));
    }
    return available;
}

uint64_t available_address_space() {
    uint64_t available = UINT64_MAX;
    for (const auto& [resource, usage] : {std::pair{RLIMIT_AS, "VmSize"}, {RLIMIT_DATA, "VmData"}}) {
        rlimit limit{};
        if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
        const uint64_t used = system_number("/proc/self/status", usage) << 10;
        available = std::min<uint64_t>(available, limit.rlim_cur - std::min<uint64_t>(limit.rlim_cur, used));
    }
    return available;
}

std::string cpu_name() {
    const std::string name = system_field("/proc/cpuinfo", "model name");
    return name.empty() ? "CPU" : name;
}

}  // namespace kerf
