// The ops that have tuned kernels, each compiled against a Context.
#pragma once

#include <memory>

#include "ggml/cpu/context.h"

namespace kerf::cpu {

// Its constructor reserves memory in the context, which outlives it, as the graph does.
class Operation {
public:
    Operation() = default;
    Operation(const Operation&) = delete;
    Operation& operator=(const Operation&) = delete;
    virtual ~Operation() = default;

    // Called once the context's memory exists and holds the constants.
    virtual void load() {}
    virtual void run(const Step& step) = 0;

    // Of a delta rule: applies tokens that a step has logged to one slot's state.
    virtual void replay(const DeltaInputs& /*logged*/, int /*tokens*/, float* /*state*/) {}

    // Appends what it remembers outside the program's recurrent states.
    virtual void list_state(std::vector<StateArray>& /*arrays*/) const {}
};

using OperationPtr = std::unique_ptr<Operation>;

OperationPtr compile_op(const op::Embed& op, Context& context);
OperationPtr compile_op(const op::RmsNorm& op, Context& context);
OperationPtr compile_op(const op::Add& op, Context& context);
OperationPtr compile_op(const op::Gate& op, Context& context);
OperationPtr compile_op(const op::Linear& op, Context& context);
OperationPtr compile_op(const op::Experts& op, Context& context);
OperationPtr compile_op(const op::Rope& op, Context& context);
OperationPtr compile_op(const op::Attention& op, Context& context);
OperationPtr compile_op(const op::FullAttention& op, Context& context);
OperationPtr compile_op(const op::CausalConv& op, Context& context);
OperationPtr compile_op(const op::GatedDelta& op, Context& context);
OperationPtr compile_op(const op::SelectBlocks& op, Context& context);
OperationPtr compile_op(const op::ReadStreams& op, Context& context);
OperationPtr compile_op(const op::ProjectStreams& op, Context& context);

}  // namespace kerf::cpu
