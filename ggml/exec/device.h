// Descriptions of what can run a graph. Kernels are chosen from a description, never from the hardware itself.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kerf {

// What a card does in a second: as timed, or by the data sheet if it is not here or has no room for the test.
struct Speeds {
    double memory = 0;         // bytes read
    double f16 = 0, int8 = 0;  // multiply-adds, by mma.sync
    double link = 0;           // bytes to the host, and as many from it meanwhile
    bool timed = false;
};

// Up to this many tokens for each weight, rounding them to 8 bits gains nothing: a GeForce card's f16 products then
// take about as long as the int8 kernel takes to unpack and scale the weights, or as the memory takes to deliver them.
constexpr int kMostUnroundedTokens = 32;

struct Device {
    enum Kind : uint8_t {
        scalar,  // the CPU with plain f32 kernels: the reference for the others
        cpu,
        cuda,
    };
    Kind kind = cpu;
    int index = 0;
    std::string model;  // "NVIDIA GeForce RTX 3090"
    uint64_t free_bytes = 0, total_bytes = 0;
    std::string unusable;  // why this build cannot use it, and the remedy; empty if it can

    int threads = 1;              // of the host: for computing on the CPU, and for loading
    std::string instruction_set;  // cpu: which kernels run, one of cpu::instruction_sets()

    int architecture = 0;  // cuda: 86 for sm_86
    int multiprocessors = 0;
    int shared_memory = 0;  // the most that one block may have
    bool dependent_launch = false;
    double bandwidth = 0;             // of its memory by the data sheet, in bytes per second
    bool shares_host_memory = false;  // it has none of its own, like the GB10
    bool int8_activations = false;    // long steps round activations to 8 bits, for the integer tensor cores
    bool watchdog = false;            // it drives a display, so the system ends any kernel that runs for seconds
    Speeds speeds;
    double link_throttle = 0;  // for tests of slower links: the seconds added to each byte that crosses it

    std::string label;  // the name of what is not one device of this machine: "sm_86", "cuda:0,cuda:1"

    std::string name() const { return !label.empty() ? label : kind == cuda ? "cuda:" + std::to_string(index) : "cpu"; }

    // GeForce cards and their kin (sm_86, sm_89, sm_12x) multiply int8 at four times the rate of f16 with f32 sums.
    bool favours_int8() const {
        return kind == cuda && (architecture == 86 || architecture == 89 || architecture / 10 == 12);
    }
};

// As --devices takes them: "cuda:0,cuda:1".
std::string names_of(const std::vector<Device>& devices);

// `threads` = 0 takes every core that the process may use.
Device cpu_device(int threads = 0);
Device scalar_device(int threads = 0);

// Every NVIDIA card, usable or not. Opening one takes some of its memory for as long as the process lives, so only
// those in `list` ("cuda:1,cpu") are opened and timed. The others are described from their properties alone.
// KERF_CUDA_LIKE=sm_86 describes each as a card of that architecture.
std::vector<Device> cuda_devices(const std::string& list = "auto");

}  // namespace kerf
