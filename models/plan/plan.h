// Deciding where a model runs and with how much context, from its headers alone.
#pragma once

#include <map>
#include <optional>

#include "ggml/multi/split_program.h"
#include "models/model.h"
#include "models/plan/advice.h"
#include "models/plan/drafting.h"
#include "models/vision/encoder.h"

namespace kerf {

constexpr int kDefaultContext = 32768, kMaxContext = 1 << 24;
constexpr int kMaxCacheTokens = 1 << 30, kMaxParallel = 256;
constexpr int kDefaultImageTokens = 1024, kMaxImageTokens = 1 << 14;

// Where memories go by name, this is the host's, and a card's is the card's name.
inline const std::string kHostMemory = "cpu";

enum class SplitMode : uint8_t { tensor, layer };

// How a card rounds activations in long steps. By default to 8 bits where that is much faster.
enum class Activations : uint8_t { automatic, int8, f16 };

struct PlanOptions {
    std::string devices = "auto";  // or a list: "cpu", "cuda:1,cuda:0,cpu"
    std::vector<uint64_t> memory;  // budgets, in the order of the devices; for "auto", the cards and then the CPU
    int context = 0;               // per sequence; 0 is the default or the model's limit, and less if that does not fit
    int parallel = 1;              // 0: up to 4, as memory allows, and by default they share one context's cache
    int threads = 0;               // 0: every core
    bool precise = false;
    CacheType cache = CacheType::f16;
    int chunk = 0;                           // the most tokens in a step; 0 is what pays off and fits
    bool all_logits = false;                 // for every token of a step, not just each sequence's last
    int image_tokens = kDefaultImageTokens;  // the most for one image; 0 leaves the vision tower out

    std::vector<double> shares;     // in the order of the devices; none is by speed if that fits, and else by budget
    std::optional<SplitMode> mode;  // none is whichever should be faster
    int cache_tokens = 0;           // the pool that all sequences share; 0 is what fits, up to context x parallel
    Activations activations = Activations::automatic;
    bool snapshot_slots = false;  // whether cards get spare slots for snapshots, if they have room
    bool grow_context = false;    // whether a `context` of 0 grows beyond the default, if memory is to spare
    bool absent_cards = false;    // the plan will not be loaded, so the list may hold cards such as "sm_86"
    DraftOptions draft;
    double link_speed = 0;  // of every card, in bytes per second; 0 is as timed, or for an absent card as is usual

    // By memory: bytes that count as free, because the caller holds them and will give up what the plan needs.
    std::map<std::string, uint64_t> reclaimable;

    // Throws Status::invalid_argument if they make no sense, whatever the model and the machine.
    void check() const;
};

// The tokens per second that one way to use some cards should give.
struct Estimate {
    // A coding agent's usual round, as `kerf bench --agent` has it. The planner makes that as short as it can.
    static constexpr int kPromptTokens = 1400, kReplyTokens = 160;

    std::string devices;
    std::optional<SplitMode> mode;  // none for one card
    double prefill = 0, decode = 0;

    double round_seconds() const { return kPromptTokens / prefill + kReplyTokens / decode; }
};

// A compiled program and its budget. The loader takes this very program, so it cannot disagree with the plan.
struct Plan {
    struct Use {
        Device device;
        std::vector<const Program*> parts;  // of `program`, and those of `images` and `drafting`
        Footprint footprint;
        uint64_t budget = 0;  // a card that shares the host's memory has the same one as the CPU
        int layers = 0;
        double share = 0;       // of each of those layers
        int expert_layers = 0;  // others' layers whose routed experts it holds
    };

    // What the plan takes of one memory, and what it might have taken. The host's includes what cards pin or share.
    struct Claim {
        uint64_t bytes = 0, budget = 0;
    };

    std::unique_ptr<Program> program;
    ValueId logits = kNoValue, sampled = kNoValue;
    int parallel = 1;          // the program's further slots are for snapshots
    uint64_t budget = 0;       // of all devices together
    std::vector<Use> devices;  // those that were named, or else those that were chosen

    std::map<std::string, Claim> claims;  // by memory

    // The ways to use the cards alone, in the order in which they were tried, and the one that was taken, if any was.
    std::vector<Estimate> estimates;
    std::optional<size_t> chosen_estimate;
    Thresholds thresholds;

    std::optional<Advice> refusal;  // why it does not fit, and what would
    std::vector<Advice> warnings;   // what the user would not expect: a smaller context, an idle card, a slow kernel

    std::unique_ptr<ImageEncoder> images;
    std::string no_images;  // why there is none
    Drafting drafting;
    int vocabulary = 0;  // if it is not the width of `logits`, as in an embedding model

    bool fits() const { return !refusal; }
    void check_fits() const;  // throws the refusal, as Status::out_of_memory
    int64_t cache_tokens() const { return int64_t{program->capacity().pages} * kPageTokens; }
    uint64_t memory() const;  // on all devices together
};

// Gives what cuda_devices() does, and is called only if a GPU might be used.
using CardFinder = std::function<std::vector<Device>(const std::string& list)>;

Plan make_plan(const Model& model, const PlanOptions& options, const CardFinder& cards = cuda_devices,
               const Compiler& compiler = compile);

// Whether that plan would fit, at much less cost if it would not.
bool would_fit(const Model& model, const PlanOptions& options, const CardFinder& cards = cuda_devices,
               const Compiler& compiler = compile);

}  // namespace kerf
