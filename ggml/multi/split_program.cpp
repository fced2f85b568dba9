#include "ggml/multi/split_program.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "base/thread_pool.h"
#include "ggml/graph/step_pieces.h"
#include "ggml/multi/link.h"
#include "ggml/multi/mailbox.h"

namespace kerf {
namespace {

struct Part {
    std::unique_ptr<Program> program;
    std::vector<ValueId> in, out;
    std::vector<Split::Port> ports;
};

struct Stage {
    std::vector<Part> parts;  // the ranks, then the mailbox's server if there is one
    std::shared_ptr<Link> link;
    std::shared_ptr<Mailbox> mailbox;

    // What it hands to the next stage, which reads one piece while this one writes another.
    std::array<std::vector<float>, 2> handed;
};

class SplitProgram final : public Program {
public:
    SplitProgram(const Split& split, Device device, const Capacity& capacity, std::vector<Stage> stages)
        : Program(split.whole, std::move(device), capacity),
          stages_(std::move(stages)),
          cut_(split.cut),
          pipeline_tokens_(split.pipeline_tokens) {
        for (const Stage& stage : stages_)
            for (const Part& part : stage.parts) programs_.push_back(part.program.get());
    }

    Footprint footprint() const override {
        Footprint sum;
        for (const Program* program : programs_) sum += program->footprint();
        return sum;
    }

    std::vector<Placement> placements() const override {
        std::vector<Placement> all;
        for (const Program* program : programs_)
            for (Placement& placement : program->placements()) all.push_back(std::move(placement));
        return all;
    }

    // One part after another, since each reads on all of its threads.
    void load(const LoadProgress& progress) override {
        const uint64_t total = footprint().weights;
        uint64_t before = 0;
        for (Program* program : programs_) {
            const uint64_t own = program->footprint().weights;
            program->load([&](uint64_t done, uint64_t of) {
                const double fraction = static_cast<double>(done) / static_cast<double>(of);
                if (progress) progress(before + static_cast<uint64_t>(fraction * static_cast<double>(own)), total);
            });
            before += own;
        }
        size_t threads = pipeline_tokens_ ? programs_.size() : 0;
        for (Stage& stage : stages_) {
            threads = std::max(threads, stage.parts.size());
            stage.handed[0].resize(handed_floats(stage, capacity().tokens));
            if (pipeline_tokens_) stage.handed[1].resize(stage.handed[0].size());
        }
        threads_ = std::make_unique<ThreadPool>(static_cast<int>(threads));
    }

    std::vector<Program*> parts() override { return programs_; }

    std::vector<std::string> warnings() const override {
        std::vector<std::string> all;
        for (const Stage& stage : stages_)
            if (stage.link && !stage.link->warning().empty()) all.push_back(stage.link->warning());
        for (const Program* program : programs_)
            for (std::string& warning : program->warnings()) all.push_back(std::move(warning));
        return all;
    }

    void keep_drafts(const Step& step, std::span<const int> kept) override {
        for (Program* program : programs_) program->keep_drafts(step, kept);
    }

    void write(ValueId value, std::span<const float> rows) override {
        for (const auto& [program, own] : holders(value)) program->write(own, rows);
    }

    void read(ValueId value, std::span<float> rows) override {
        const auto [program, own] = holders(value)[0];
        program->read(own, rows);
    }

    void write_history(int slot, std::span<const uint16_t> history) override {
        stages_.back().parts[0].program->write_history(slot, history);
    }

    uint64_t state_bytes(StateOf owner) const override {
        uint64_t bytes = 0;
        for (const Program* program : programs_) bytes += program->state_bytes(owner);
        return bytes;
    }

    void read_state(StateOf owner, int index, std::span<uint8_t> state) override {
        share_out(owner, state, [&](Program& program, auto own) { program.read_state(owner, index, own); });
    }

    void write_state(StateOf owner, int index, std::span<const uint8_t> state) override {
        share_out(owner, state, [&](Program& program, auto own) { program.write_state(owner, index, own); });
    }

    void copy_state(StateOf owner, int from, int to) override {
        for (Program* program : programs_) program->copy_state(owner, from, to);
    }

    void blank_unused(StateOf owner, int tokens, std::span<uint8_t> state) const override {
        share_out(owner, state, [&](Program& program, auto own) { program.blank_unused(owner, tokens, own); });
    }

    std::string state_layout() const override {
        std::vector<std::string> layouts = {cut_};
        for (const Program* program : programs_) layouts.push_back(program->state_layout());
        return join(layouts, "; ");
    }

private:
    // One part's work on one piece of a step.
    struct Task {
        size_t stage, part, piece;
    };

    // In each beat, every stage works on the piece that the one before it had in the last.
    void execute(const Step& step) override {
        KERF_ASSERT(!sliced());
        const int count = pipeline_pieces(static_cast<int>(step.tokens.size()), pipeline_tokens_);
        const std::vector<Step> cut = count > 1 ? cut_step(step, count) : std::vector<Step>();
        const std::span<const Step> pieces = cut.empty() ? std::span(&step, 1) : cut;
        std::vector<Task> tasks;
        for (size_t beat = 0; beat + 1 < pieces.size() + stages_.size(); ++beat) {
            tasks.clear();
            for (size_t piece = 0; piece < pieces.size() && piece <= beat; ++piece)
                if (beat - piece < stages_.size()) begin_stage(beat - piece, piece, pieces[piece], tasks);
            run_together(tasks, pieces);
        }
    }

    void begin_stage(size_t index, size_t piece, const Step& step, std::vector<Task>& tasks) const {
        const Stage& stage = stages_[index];
        size_t parts = stage.parts.size();
        if (stage.mailbox) {
            stage.mailbox->clear();
            if (std::ssize(step.tokens) > stage.parts.back().program->capacity().tokens) --parts;
        }
        for (size_t part = 0; part < parts; ++part) tasks.push_back({.stage = index, .part = part, .piece = piece});
    }

    // The first part that fails releases the others of its stage from their waits, and its error is the one that is
    // thrown.
    void run_together(const std::vector<Task>& tasks, std::span<const Step> pieces) {
        std::atomic<bool> failed = false;
        std::exception_ptr cause;
        threads_->for_each(static_cast<int>(tasks.size()), [&](int index, int /*thread*/) {
            const Task& task = tasks[index];
            try {
                run_task(task, pieces[task.piece]);
            } catch (...) {
                const Stage& stage = stages_[task.stage];
                if (!failed.exchange(true)) cause = std::current_exception();
                if (stage.link) stage.link->transport().interrupt();
                if (stage.mailbox) stage.mailbox->interrupt();
                drain(*stage.parts[task.part].program);
            }
        });
        if (!cause) return;
        for (const Stage& stage : stages_)
            if (stage.link) stage.link->transport().reset();
        std::rethrow_exception(cause);
    }

    void run_task(const Task& task, const Step& step) {
        const Part& part = stages_[task.stage].parts[task.part];
        Program& program = *part.program;
        const auto transfer = [&](const std::vector<ValueId>& values, Stage& giver, auto write_or_read) {
            std::span<float> handed = giver.handed[task.piece % 2];
            for (const ValueId value : values) {
                const size_t floats = step.tokens.size() * program.graph().values[value].width;
                (program.*write_or_read)(value, handed.first(floats));
                handed = handed.subspan(floats);
            }
        };
        if (task.stage > 0) transfer(part.in, stages_[task.stage - 1], &Program::write);
        program.run(step, cancel_flag());
        program.finish();
        if (task.part == 0) transfer(part.out, stages_[task.stage], &Program::read);
    }

    // Lets what a failed step had already given to the device run out.
    static void drain(Program& program) noexcept {
        try {
            program.finish();
        } catch (...) {
            return;  // this follows from the failure that is being reported
        }
    }

    static size_t handed_floats(const Stage& stage, size_t tokens) {
        const Part& part = stage.parts[0];
        size_t floats = 0;
        for (const ValueId value : part.out) floats += tokens * part.program->graph().values[value].width;
        return floats;
    }

    std::vector<std::pair<Program*, ValueId>> holders(ValueId value) const {
        std::vector<std::pair<Program*, ValueId>> found;
        for (const Stage& stage : stages_)
            for (const Part& part : stage.parts)
                for (const Split::Port& port : part.ports)
                    if (port.whole == value) found.emplace_back(part.program.get(), port.own);
        KERF_ASSERT(!found.empty());
        return found;
    }

    // Calls visit(program, its piece of `state`) for each part.
    template <class Byte, class Visit>
    void share_out(StateOf owner, std::span<Byte> state, Visit visit) const {
        KERF_ASSERT(state.size() == state_bytes(owner));
        for (Program* program : programs_) {
            const uint64_t bytes = program->state_bytes(owner);
            visit(*program, state.first(bytes));
            state = state.subspan(bytes);
        }
    }

    std::vector<Stage> stages_;
    std::vector<Program*> programs_;  // of all parts, in order
    std::string cut_;
    int pipeline_tokens_;
    std::unique_ptr<ThreadPool> threads_;
};

}  // namespace

int pipeline_pieces(int tokens, int pipeline_tokens) {
    return pipeline_tokens ? std::max(1, static_cast<int>(std::sqrt(tokens / pipeline_tokens))) : 1;
}

CompiledSplit compile_split(const Split& split, const Capacity& capacity, const Compiler& compiler) {
    CompiledSplit compiled{nullptr, std::vector<std::vector<const Program*>>(split.devices.size())};
    std::vector<Stage> stages;
    for (const Split::Stage& described : split.stages) {
        Stage& stage = stages.emplace_back(Stage{{}, described.link, described.mailbox});
        const auto add = [&](const Split::Part& part, const Capacity& limits) {
            stage.parts.push_back(
                {compiler(part.graph, split.devices[part.device], limits), part.in, part.out, part.ports});
            compiled.parts[part.device].push_back(stage.parts.back().program.get());
        };
        for (const Split::Part& rank : described.ranks) add(rank, capacity);
        if (!described.experts) continue;
        Capacity mailed = capacity;
        mailed.tokens = stage.parts[0].program->mailed_tokens();
        add(*described.experts, mailed);
    }

    if (stages.size() == 1 && stages[0].parts.size() == 1) {
        for (const Split::Port& port : stages[0].parts[0].ports) KERF_ASSERT(port.whole == port.own);
        compiled.program = std::move(stages[0].parts[0].program);
        return compiled;
    }
    std::vector<Device> working;
    for (size_t device = 0; device < split.devices.size(); ++device)
        if (!compiled.parts[device].empty()) working.push_back(split.devices[device]);
    Device together = split.devices[split.stages.back().ranks[0].device];
    together.label = names_of(working);
    compiled.program = std::make_unique<SplitProgram>(split, std::move(together), capacity, std::move(stages));
    return compiled;
}

std::vector<uint64_t> replicated_bytes(const std::vector<std::vector<const Program*>>& parts) {
    std::vector<std::unordered_map<const void*, uint64_t>> held(parts.size());
    std::unordered_map<const void*, int> holders;
    for (size_t device = 0; device < parts.size(); ++device) {
        for (const Program* part : parts[device]) {
            for (const Placement& placement : part->placements())
                held[device][placement.weight.get()] = placement.bytes;
            for (const ConstantPtr& constant : part->graph().constants())
                held[device][constant.get()] = constant->size * sizeof(float);
        }
        for (const auto& [tensor, bytes] : held[device]) ++holders[tensor];
    }
    std::vector<uint64_t> replicated(parts.size());
    for (size_t device = 0; device < parts.size(); ++device)
        for (const auto& [tensor, bytes] : held[device]) replicated[device] += holders[tensor] > 1 ? bytes : 0;
    return replicated;
}

}  // namespace kerf
