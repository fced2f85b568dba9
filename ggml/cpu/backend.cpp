#include "ggml/cpu/backend.h"

#include "base/error.h"
#include "ggml/cpu/instruction_set.h"
#include "ggml/cpu/operation.h"

namespace kerf::cpu {
namespace {

const InstructionSet& choose(const std::string& name) {
    for (const InstructionSet& set : known_instruction_sets())
        if (set.lacking.empty() && (name.empty() || name == set.name)) return set;
    throw Error(Status::unsupported, "this CPU cannot run the '{}' kernels; it can run: {}", name,
                join(instruction_sets(), ", "));
}

class CpuProgram final : public HostProgram {
public:
    CpuProgram(Graph fused, const Device& device, const Capacity& capacity)
        : HostProgram(std::move(fused), device, capacity),
          instruction_set_(choose(device.instruction_set)),
          context_(*this, *instruction_set_.kernels) {
        for (const Op& op : graph().ops) {
            context_.scratch.rewind();
            operations_.push_back(std::visit([&](const auto& typed) { return operation_for(typed); }, op));
        }
    }

    Footprint footprint() const override {
        const Footprint shared = shared_footprint();
        return {shared.weights + context_.parameters.size(), shared.cache + context_.cache.size(),
                shared.scratch + context_.scratch.size()};
    }

    std::vector<Placement> placements() const override {
        // Any of the vector instruction sets counts as fast.
        std::vector<std::string> declined;
        if (instruction_set_.kernels == &kPortableKernels)
            for (const InstructionSet& set : known_instruction_sets())
                if (&set != &instruction_set_)
                    declined.push_back(
                        text("{}: {}", set.name, set.lacking.empty() ? "portable was asked for" : set.lacking));

        std::vector<Placement> all;
        for (const PackedWeight& weight : context_.weights.all()) {
            const Matrix& matrix = weight.matrix;
            const char* arithmetic = takes_rounded(matrix.type.codes) ? "int8" : "f32";
            all.push_back({weight.source, matrix.strips * kStripRows, matrix.cols, weight.bytes,
                           text("{} {}", instruction_set_.name, arithmetic), declined});
        }
        return all;
    }

    void load(const LoadProgress& progress) override {
        load_shared();
        for (Region* region : {&context_.parameters, &context_.cache, &context_.scratch}) region->allocate();
        for (const OperationPtr& operation : operations_) operation->load();
        context_.weights.load(pool(), progress);
    }

private:
    // An op that HostProgram computes.
    template <class Typed>
    class Untuned : public Operation {
    public:
        Untuned(const Typed& op, CpuProgram& program) : op_(op), program_(program) {}
        void run(const Step& step) override { program_.compute(op_, step); }

    private:
        const Typed& op_;
        CpuProgram& program_;
    };

    template <class Typed>
    OperationPtr operation_for(const Typed& op) {
        if constexpr (requires { compile_op(op, context_); })
            return compile_op(op, context_);
        else
            return std::make_unique<Untuned<Typed>>(op, *this);
    }

    void run_op(size_t index, const Step& step) override {
        const auto* experts = std::get_if<op::Experts>(&graph().ops[index]);
        if (experts && experts->route) compute(*experts->route, step);
        const auto* read = std::get_if<op::ReadStreams>(&graph().ops[index]);
        if (read && read->write) compute(*read->write, step);
        operations_[index]->run(step);
    }

    void replay(size_t index, const DeltaInputs& logged, int tokens, float* state) override {
        operations_[index]->replay(logged, tokens, state);
    }

    std::vector<StateArray> state_arrays() const override {
        std::vector<StateArray> arrays = recurrent_arrays();
        for (const OperationPtr& operation : operations_) operation->list_state(arrays);
        return arrays;
    }

    const InstructionSet& instruction_set_;
    Context context_;
    std::vector<OperationPtr> operations_;
};

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const InstructionSet& set : known_instruction_sets())
        if (set.lacking.empty()) names.push_back(set.name);
    return names;
}

std::unique_ptr<Program> compile(Graph fused, const Device& device, const Capacity& capacity) {
    return std::make_unique<CpuProgram>(std::move(fused), device, capacity);
}

}  // namespace kerf::cpu
