#include "models/plan/inventory.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/setting.h"
#include "ggml/exec/known_cards.h"
#include "ggml/multi/link.h"

namespace kerf {
namespace {

// For what the driver and cuBLAS take for themselves, and on the host for the tokenizer and the loader's strips. A card
// with a display also keeps room for the next window, and one that shares the host's memory for the whole system.
uint64_t margin_of(const Device& device) {
    constexpr uint64_t kMiB = 1 << 20;
    return (device.shares_host_memory ? 4096 : device.watchdog ? 1024 : 512) * kMiB;
}

bool is_cpu(const std::string& name) { return name == "cpu"; }
bool is_absent(const std::string& name) { return name.starts_with("sm_"); }

Device absent_card(const std::string& name) { return known_card(name, setting(Setting::devices)); }

std::vector<std::string> listed_names(const PlanOptions& options) {
    if (options.devices == "auto") return {};
    std::vector<std::string> names = split(options.devices, ',');
    for (std::string& name : names) std::erase(name, ' ');
    if (names.empty()) names.emplace_back();
    return names;
}

// A CPU beside cards may go without a share, and then takes what they cannot hold.
void check_counts(const PlanOptions& options, const std::vector<std::string>& names) {
    const size_t budgets = options.memory.size(), shares = options.shares.size();
    if (budgets > names.size())
        throw Error(Status::invalid_argument, "{} has {} budgets, but the devices are {}", setting(Setting::memory),
                    budgets, join(names, ","));
    const bool all_but_cpu = shares + 1 == names.size() && is_cpu(names.back()) && !is_cpu(names[0]);
    if (shares != 0 && shares != names.size() && !all_but_cpu)
        throw Error(Status::invalid_argument, "{} needs a share for each of {}, but has {}", setting(Setting::split),
                    join(names, ","), shares);
}

std::string why_unusable(const Device& card) {
    return text("{} ({}) cannot be used: {}", card.name(), card.model, card.unusable);
}

Device present_card(const std::string& name, const std::vector<Device>& cards) {
    std::vector<std::string> names = {"cpu"};
    for (const Device& card : cards) {
        if (names.emplace_back(card.name()) != name) continue;
        if (!card.unusable.empty()) throw Error(Status::device, "{}", why_unusable(card));
        return card;
    }
    throw Error(Status::not_found, "there is no device {}; this machine has {}", name, join(names, ", "));
}

Device host_device(const PlanOptions& options) {
    return options.precise ? scalar_device(options.threads) : cpu_device(options.threads);
}

uint64_t reclaimable(const PlanOptions& options, const std::string& memory) {
    const auto found = options.reclaimable.find(memory);
    return found == options.reclaimable.end() ? 0 : found->second;
}

}  // namespace

void PlanOptions::check() const {
    if (precise && cache == CacheType::fp8)
        throw Error(Status::invalid_argument, "{} keeps the cache in f32, so it cannot go with {}",
                    setting(Setting::precise), setting(Setting::kv_cache, "fp8"));
    if (precise && activations == Activations::int8)
        throw Error(Status::invalid_argument, "{} computes in f32, so it cannot go with {}", setting(Setting::precise),
                    setting(Setting::activations, "8"));
    if (cache_tokens > 0 && cache_tokens < context)
        throw Error(Status::invalid_argument, "{} is {}, and must hold at least one context of {} tokens",
                    setting(Setting::cache_tokens), cache_tokens, context);
    if (draft.tokens > 0 && !draft.any())
        throw Error(Status::invalid_argument, "{} cannot go with {}", setting(Setting::draft_tokens),
                    setting(Setting::draft, "off"));
    const auto is_share = [](double share) { return share >= 0 && std::isfinite(share); };
    if (!shares.empty() && (!std::ranges::all_of(shares, is_share) || std::ranges::max(shares) == 0))
        throw Error(Status::invalid_argument, "{} needs shares of 0 or more, and one above 0", setting(Setting::split));

    const std::vector<std::string> names = listed_names(*this);
    if (names.empty()) return;
    for (const std::string& name : names) {
        if (!is_cpu(name) && !is_absent(name) && !name.starts_with("cuda:"))
            throw Error(Status::invalid_argument, "{} takes auto, or a list such as cuda:0,cuda:1,cpu, not '{}'",
                        setting(Setting::devices), devices);
        if (precise && !is_cpu(name))
            throw Error(Status::invalid_argument, "{} runs on the CPU, so it cannot go with {}",
                        setting(Setting::precise), setting(Setting::devices, devices));
        if (is_absent(name) && !absent_cards)
            throw Error(Status::invalid_argument,
                        "{}: {} is a kind of card, which only `kerf plan` takes; name one such as cuda:0",
                        setting(Setting::devices), name);
        if (is_absent(name)) absent_card(name);
    }
    const auto cpus = std::ranges::count_if(names, is_cpu), cards = std::ssize(names) - cpus;
    if (std::max(cpus, cards) > kMaxRanks)
        throw Error(Status::invalid_argument, "{}: a model is split over at most {} devices", setting(Setting::devices),
                    kMaxRanks);
    if (cards > 0 && cpus > 1)
        throw Error(Status::invalid_argument, "{}: beside a card, name the CPU only once", setting(Setting::devices));
    check_counts(*this, names);
}

Inventory::Inventory(const PlanOptions& options, const CardFinder& find_cards) : named(options.devices != "auto") {
    options.check();
    if (named) {
        take_listed(options, find_cards);
    } else {
        take_all(options, options.precise ? std::vector<Device>() : find_cards(options.devices));
    }
    const int sharers = static_cast<int>(cpus().size());
    for (Device& device : devices) {
        device.free_bytes += reclaimable(options, device.shares_host_memory ? kHostMemory : device.name());
        if (options.threads) device.threads = options.threads;
        if (options.link_speed > 0) device.speeds.link = options.link_speed;
        device.int8_activations = options.activations == Activations::automatic
                                      ? device.favours_int8()
                                      : options.activations == Activations::int8 && device.kind == Device::cuda;
        if (device.kind != Device::cuda) device.threads = std::max(device.threads / sharers, 1);
    }
    set_budgets(options.memory, cpu_device().free_bytes + reclaimable(options, kHostMemory));
}

void Inventory::take_all(const PlanOptions& options, const std::vector<Device>& cards) {
    for (const Device& card : cards) {
        if (card.unusable.empty()) {
            devices.push_back(card);
        } else {
            warnings.push_back(why_unusable(card));
        }
    }
    devices.push_back(host_device(options));
    check_counts(options, split(names_of(devices), ','));
    if (options.shares.size() > kMaxRanks && devices.size() > kMaxRanks + 1)
        throw Error(Status::invalid_argument, "a model is split over at most {} cards; name them with {}", kMaxRanks,
                    setting(Setting::devices));
}

void Inventory::take_listed(const PlanOptions& options, const CardFinder& find_cards) {
    std::optional<std::vector<Device>> cards;
    for (const std::string& name : listed_names(options)) {
        if (is_cpu(name)) {
            devices.push_back(host_device(options));
        } else if (is_absent(name)) {
            const Device& card = devices.emplace_back(absent_card(name));
            const std::string assumption = text("{} is taken to be the {}, with {}; {} gives it another budget", name,
                                                card.model, bytes_text(card.total_bytes), setting(Setting::memory));
            if (devices.size() > options.memory.size() && !std::ranges::count(warnings, assumption))
                warnings.push_back(assumption);
        } else {
            if (!cards) cards = find_cards(options.devices);
            devices.push_back(present_card(name, *cards));
        }
    }
}

// Pools in the same physical memory divide what the margin and the given budgets leave of it.
void Inventory::set_budgets(const std::vector<uint64_t>& given, uint64_t host_free) {
    const auto unified = std::ranges::find_if(devices, &Device::shares_host_memory);
    std::map<std::string, std::vector<int>> pools_by_memory;
    pool_of.resize(devices.size());
    for (size_t at = 0; at < devices.size(); ++at) {
        const Device& device = devices[at];
        if (device.kind != Device::cuda && unified != devices.end()) continue;
        const bool absent = !device.label.empty();
        pool_of[at] = static_cast<int>(pools.size());
        pools_by_memory[absent ? std::to_string(at) : device.name()].push_back(pool_of[at]);
        // The driver of a card without memory of its own does not count the page cache as free.
        pools.push_back(
            {device.name(), 0,
             device.shares_host_memory && !absent ? std::max(device.free_bytes, host_free) : device.free_bytes});
    }
    if (unified != devices.end()) {
        host_pool = pool_of[unified - devices.begin()];
        for (const int cpu : cpus()) pool_of[cpu] = host_pool;
    } else if (!cpus().empty()) {
        host_pool = pool_of[cpus()[0]];
    } else {
        host_pool = static_cast<int>(pools.size());
        pools_by_memory["cpu"] = {host_pool};
        pools.push_back({"the host", 0, host_free});
    }

    for (size_t at = 0; at < given.size(); ++at) {
        if (pools[pool_of[at]].given)
            throw Error(Status::invalid_argument, "{} shares the CPU's memory, so {} takes one budget for both",
                        pools[host_pool].name, setting(Setting::memory));
        pools[pool_of[at]].given = true;
        pools[pool_of[at]].budget = given[at];
        if (!devices[at].label.empty()) pools[pool_of[at]].free = given[at];
    }
    std::vector<uint64_t> margins(pools.size(), margin_of(Device()));
    for (const int card : cards()) margins[pool_of[card]] = margin_of(devices[card]);
    for (auto& [memory, sharers] : pools_by_memory) {
        uint64_t left = pools[sharers[0]].free;
        left -= std::min(left, margins[sharers[0]]);
        // Threads' stacks and the allocator's arenas take much address space and little memory.
        if (memory == "cpu") left = std::min(left, available_address_space() / 4 * 3);
        for (const int pool : sharers) left -= std::min(left, pools[pool].budget);
        std::erase_if(sharers, [&](int pool) { return pools[pool].given; });
        for (const int pool : sharers) pools[pool].budget = left / sharers.size();
    }
}

std::vector<Device> Inventory::pick(const std::vector<int>& chosen) const {
    std::vector<Device> picked;
    picked.reserve(chosen.size());
    for (const int device : chosen) picked.push_back(devices[device]);
    return picked;
}

std::vector<int> Inventory::cards() const {
    std::vector<int> found;
    for (int device = 0; device < std::ssize(devices); ++device)
        if (devices[device].kind == Device::cuda) found.push_back(device);
    return found;
}

std::vector<int> Inventory::cpus() const {
    std::vector<int> found;
    for (int device = 0; device < std::ssize(devices); ++device)
        if (devices[device].kind != Device::cuda) found.push_back(device);
    return found;
}

}  // namespace kerf
