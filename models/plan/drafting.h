// Speculation in a plan: what the user asks for, and what the engine is given.
#pragma once

#include "ggml/multi/split_program.h"
#include "models/plan/step_cost.h"

namespace kerf {

class Model;
struct Partition;

constexpr int kMostDrafts = kMostAhead;  // for one reply, in one round

struct DraftOptions {
    bool lookup = false, head = false;
    const Model* model = nullptr;  // a smaller one, which outlives the planning

    // The plan then leaves out a head that the model lacks, and whatever would cost it context or speed.
    bool optional = false;

    int tokens = 0;  // in a round; 0 follows the acceptance and the load

    bool any() const { return lookup || head || model; }

    // Capacity::drafts for so many sequences.
    int in_a_step(int sequences) const;
};

// The time that a round's drafts take to make, in plain decode steps.
struct DraftCost {
    double once = 0, each = 0;

    double of(int drafts) const { return once + drafts * each; }
};

struct Drafting {
    struct SeparateModel {
        std::unique_ptr<Program> program;
        ValueId logits = kNoValue, sampled = kNoValue;
    };

    int tokens = 0;  // as in DraftOptions
    bool lookup = false;
    ValueId guesses = kNoValue, head_logits = kNoValue;  // of the draft head, if the program has it
    int block = 0;                                       // as ModelInfo::draft_block, if it has
    SeparateModel model;

    StepCost step_cost;
    DraftCost draft_cost;  // by the head or the model

    // Of "mtp", "dflash", "model" and "lookup".
    std::vector<std::string> drafters() const;
};

// The model, whole on one device, to draft for a program of that capacity.
Drafting::SeparateModel compile_drafter(const Model& model, const Device& device, Capacity capacity,
                                        const Compiler& compiler);

// Sets the costs. `parts` are the programs that run a step, by device.
void estimate_costs(Drafting& drafting, const Partition& partition,
                    const std::vector<std::vector<const Program*>>& parts);

}  // namespace kerf
