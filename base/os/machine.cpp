#include "base/os/machine.h"

#include <pthread.h>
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

// Of a list such as "0-3,8".
bool lists(const std::string& cpus, int cpu) {
    return std::ranges::any_of(split(cpus, ','), [&](const std::string& range) {
        char* end = nullptr;
        const long first = std::strtol(range.c_str(), &end, 10),
                   last = *end ? std::strtol(end + 1, nullptr, 10) : first;
        return !range.empty() && cpu >= first && cpu <= last;
    });
}

}  // namespace

std::optional<std::string> environment(const char* name) {
    const char* value = std::getenv(name);
    return value && *value ? std::optional<std::string>(value) : std::nullopt;
}

std::vector<int> preferred_cpus(const std::vector<int>& allowed, const std::string& devices) {
    const std::string atoms = system_field(devices + "/cpu_atom/cpus");
    const auto file_of = [&](int cpu, const char* name) { return text("{}/system/cpu/cpu{}/{}", devices, cpu, name); };
    std::set<std::string> cores;  // hyperthreads of one core list the same siblings
    std::vector<int> firsts;
    uint64_t most_capacity = 0;
    for (const int cpu : allowed) {
        const std::string siblings = system_field(file_of(cpu, "topology/thread_siblings_list"));
        if (siblings.empty() || cores.insert(siblings).second) firsts.push_back(cpu);
        most_capacity = std::max(most_capacity, system_number(file_of(cpu, "cpu_capacity")));
    }
    std::vector<int> fast = firsts;
    std::erase_if(fast, [&](int cpu) {
        return lists(atoms, cpu) || 3 * system_number(file_of(cpu, "cpu_capacity")) < 2 * most_capacity;
    });
    constexpr size_t kFewestFastCores = 4;
    return fast.size() >= kFewestFastCores ? fast : firsts;
}

std::vector<int> preferred_cpus() {
    cpu_set_t mask;
    std::vector<int> allowed;
    if (::sched_getaffinity(0, sizeof mask, &mask) != 0) return allowed;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
        if (CPU_ISSET(cpu, &mask)) allowed.push_back(cpu);
    return preferred_cpus(allowed, "/sys/devices");
}

void keep_to_cpus(std::thread& thread, const std::vector<int>& cpus) {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    for (const int cpu : cpus) CPU_SET(cpu, &mask);
    ::pthread_setaffinity_np(thread.native_handle(), sizeof mask, &mask);  // a refusal costs only speed
}

int usable_cores() {
    uint64_t count = preferred_cpus().size();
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

uint64_t own_host_memory() {
    return (system_number("/proc/self/status", "RssAnon") + system_number("/proc/self/status", "RssShmem")) << 10;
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
