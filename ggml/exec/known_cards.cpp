#include "ggml/exec/known_cards.h"

#include <algorithm>

#include "base/error.h"

namespace kerf {
namespace {

// From the data sheets. The H100's rates are the two thirds of its peak that mma.sync reaches; the GB10's are assumed.
struct KnownCard {
    int architecture;
    const char* model;
    int gibibytes, multiprocessors, shared_memory;
    double gigabytes_per_second, f16_teraflops, int8_teraops;
};

constexpr KnownCard kCards[] = {
    {80, "A100", 80, 108, 166912, 2039, 312, 624},      {86, "RTX 3090", 24, 82, 101376, 936, 71, 284},
    {89, "RTX 4090", 24, 128, 101376, 1008, 165, 661},  {90, "H100", 80, 132, 232448, 3352, 660, 1320},
    {120, "RTX 5090", 32, 170, 101376, 1792, 210, 838}, {121, "GB10", 119, 48, 101376, 273, 100, 200},
};

constexpr int kSharedMemoryArchitecture = 121;
constexpr double kUsualLink = 10e9;  // PCIe 4 x8, which is what a desktop gives each of two cards

}  // namespace

Device known_card(const std::string& name, std::string_view source) {
    std::vector<std::string> names;
    for (const KnownCard& known : kCards) {
        if (names.emplace_back(text("sm_{}", known.architecture)) != name) continue;
        const uint64_t bytes = static_cast<uint64_t>(known.gibibytes) << 30;
        Device card{.kind = Device::cuda,
                    .model = known.model,
                    .free_bytes = bytes - kDriversOwnBytes,
                    .total_bytes = bytes,
                    .architecture = known.architecture,
                    .multiprocessors = known.multiprocessors,
                    .shared_memory = known.shared_memory,
                    .dependent_launch = known.architecture >= kDependentLaunchArchitecture,
                    .bandwidth = 1e9 * known.gigabytes_per_second,
                    .shares_host_memory = known.architecture == kSharedMemoryArchitecture,
                    .label = name};
        card.speeds = nominal_speeds(card);
        return card;
    }
    throw Error(Status::invalid_argument, "{}: kerf knows no card {}; it knows {}", source, name, join(names, ", "));
}

Speeds nominal_speeds(const Device& card) {
    constexpr double kReadShare = 0.92;  // of the data sheet's bandwidth
    const KnownCard& like = *std::ranges::min_element(
        kCards, {}, [&](const KnownCard& known) { return std::abs(known.architecture - card.architecture); });
    const double multiply_adds = 0.5e12 * card.multiprocessors / like.multiprocessors;
    return {.memory = kReadShare * (card.bandwidth > 0 ? card.bandwidth : 1e9 * like.gigabytes_per_second),
            .f16 = like.f16_teraflops * multiply_adds,
            .int8 = like.int8_teraops * multiply_adds,
            .link = kUsualLink};
}

}  // namespace kerf
