// Deciding where a model runs and with how much context, from its headers alone.
#pragma once

#include <optional>

#include "ggml/program.h"
#include "models/model.h"

namespace kerf {

constexpr int kDefaultContext = 32768, kMaxContext = 1 << 24;

struct PlanOptions {
    std::string devices = "auto";  // or "cpu", "cuda:1"
    std::vector<uint64_t> memory;  // budgets, in the order of the devices
    int context = 0;               // per sequence; 0 is the default or the model's limit, and less if that does not fit
    int parallel = 1;
    int threads = 0;  // 0: every core
    bool precise = false;
    CacheType cache = CacheType::f16;
    int chunk = 0;            // the most tokens in one step; 0 is as many as pay off and fit
    bool all_logits = false;  // for every token of a step, not just each sequence's last
};

// A compiled program and its budget. The loader takes this very program, so it cannot disagree with the plan.
struct Plan {
    std::unique_ptr<Program> program;
    ValueId logits = kNoValue, sampled = kNoValue;
    uint64_t budget = 0;
    std::string refusal;  // why it does not fit, and what would; empty if it fits
    std::vector<std::string>
        warnings;  // what the user would not expect: a smaller context, an idle card, a slow kernel

    bool fits() const { return refusal.empty(); }
};

// `cards` is what cuda_devices() gives, and is called only if a GPU might be used.
Plan make_plan(const Model& model, const PlanOptions& options,
               const std::function<std::vector<Device>()>& cards = cuda_devices);

}  // namespace kerf
