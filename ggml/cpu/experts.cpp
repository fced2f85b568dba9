// A mixture of experts. The step's choices are sorted by expert, so that each expert's weights are read once.
#include "base/error.h"
#include "ggml/cpu/operation.h"
#include "ggml/cpu/projector.h"

namespace kerf::cpu {
namespace {

// A choice is one token's use of one expert. The shared expert is the last, and every token chooses it.
class Experts : public Operation {
public:
    Experts(const op::Experts& op, Context& context)
        : op_(op), context_(context), routed_(context.width(op.ids)), per_token_(routed_ + (op.shared ? 1 : 0)) {
        experts_.reserve(op.experts.size() + 1);
        const auto add = [&](const Mlp& mlp) {
            experts_.push_back({{{{mlp.gate, context}, {mlp.up, context}}}, {mlp.down, context}});
        };
        for (const Mlp& mlp : op.experts) add(mlp);
        if (op.shared) add(*op.shared);
        reserve_scratch();
    }

    void run(const Step& step) override {
        const int tokens = context_.rows(op_.x, step);
        if (tokens == 0) return;
        sort_choices(tokens);
        context_.parallel(tokens, [&](int token, int thread) { stage_inputs(token, thread); });

        const PanelCutter inner(int64_t{active_count_} * hidden_width_, context_.threads());
        const int panels = inner.count(hidden_width_);
        context_.parallel(active_count_ * panels, [&](int index, int thread) {
            const Panel panel = inner.panel(index % panels, active(index / panels).inward[0].rows());
            if (panel.rows > 0) compute_hidden(index / panels, panel, tiles_[thread]);
        });
        context_.parallel(tokens * per_token_, [&](int choice, int thread) {
            experts_[choices_.data()[choice].expert].down.stage(hidden_[choice], spare_[thread],
                                                                staged_hidden_[choice]);
        });

        const int width = context_.width(op_.out);
        const PanelCutter outer(width, context_.threads());
        context_.parallel(outer.count(width), [&](int index, int thread) {
            sum_outputs(outer.panel(index, width), tokens, tiles_[thread]);
        });
    }

private:
    struct Expert {
        std::array<Projector, 2> inward;  // gate and up
        Projector down;
    };
    struct Choice {
        int token, expert;
        float weight;
    };
    // Inputs in their own order are staged once per token: as floats, rounded, or both.
    struct Form {
        const Projector* example = nullptr;
        Buffer<uint8_t> staged;
    };

    void reserve_scratch() {
        int64_t reordered_bytes = 0, hidden_bytes = 0;
        int widest = 0;
        for (const Expert& expert : experts_) {
            for (const Projector& inward : expert.inward) {
                if (inward.reordered())
                    reordered_bytes = std::max(reordered_bytes, inward.staged_bytes());
                else
                    forms_[inward.rounds()].example = &inward;
                widest = std::max({widest, inward.padded_cols(), expert.down.padded_cols()});
            }
            hidden_width_ = std::max(hidden_width_, expert.inward[0].rows());
            hidden_bytes = std::max(hidden_bytes, expert.down.staged_bytes());
        }

        Region& scratch = context_.scratch;
        const int64_t tokens = context_.most_rows(op_.x), choices = tokens * per_token_;
        for (Form& form : forms_)
            if (form.example) form.staged = scratch.reserve<uint8_t>(form.example->staged_bytes(), tokens);
        reordered_ = scratch.reserve<uint8_t>(reordered_bytes, 2 * choices);
        inputs_ = scratch.reserve<const void*>(choices, 2);
        hidden_ = scratch.reserve<float>(hidden_width_, choices);
        staged_hidden_ = scratch.reserve<uint8_t>(hidden_bytes, choices);
        choices_ = scratch.reserve<Choice>(choices);
        places_ = scratch.reserve<int>(choices);
        starts_ = scratch.reserve<int>(std::ssize(experts_) + 1);
        active_ = scratch.reserve<int>(std::ssize(experts_));
        normalized_ = context_.per_thread<float>(context_.width(op_.x));
        spare_ = context_.per_thread<float>(widest);
        tiles_ = context_.per_thread<float>(2 * kPanelRows * std::min<int64_t>(choices, kBlockTokens));
    }

    Choice choice_of(int token, int slot) const {
        const int count = static_cast<int>(op_.experts.size());
        if (slot == routed_) return {token, count, sigmoid(*context_.row(op_.shared_gate, token))};
        const float id = context_.row(op_.ids, token)[slot];
        KERF_ASSERT(id >= 0 && id < static_cast<float>(count));
        return {token, static_cast<int>(id), context_.row(op_.weights, token)[slot]};
    }

    // A counting sort. Afterwards an expert's choices are [starts[expert], starts[expert + 1]), in the tokens' order.
    void sort_choices(int tokens) {
        const int count = static_cast<int>(experts_.size()), choices = tokens * per_token_;
        int* starts = starts_.data();
        std::fill_n(starts, count + 1, 0);
        for (int i = 0; i < choices; ++i) ++starts[choice_of(i / per_token_, i % per_token_).expert];
        active_count_ = 0;
        for (int expert = 0, end = 0; expert <= count; ++expert) {
            if (starts[expert] > 0) active_.data()[active_count_++] = expert;
            starts[expert] = end += starts[expert];
        }
        for (int i = choices - 1; i >= 0; --i) {
            const Choice choice = choice_of(i / per_token_, i % per_token_);
            places_.data()[i] = --starts[choice.expert];
            choices_.data()[places_.data()[i]] = choice;
        }
    }

    void stage_inputs(int token, int thread) const {
        const float* x =
            context_.normalized(op_.norm, context_.row(op_.x, token), context_.width(op_.x), normalized_[thread]);
        for (const Form& form : forms_)
            if (form.example) form.example->stage(x, spare_[thread], form.staged[token]);
        for (int slot = 0; slot < per_token_; ++slot) {
            const int place = places_.data()[token * per_token_ + slot];
            for (int side = 0; side < 2; ++side) {
                const Projector& inward = experts_[choices_.data()[place].expert].inward[side];
                void* staged =
                    inward.reordered() ? reordered_[2 * place + side] : forms_[inward.rounds()].staged[token];
                if (inward.reordered()) inward.stage(x, spare_[thread], staged);
                inputs_[side][place] = staged;
            }
        }
    }

    // The experts that this step uses take turns. After the last comes the first again.
    const Expert& active(int turn) const { return experts_[active_.data()[turn % active_count_]]; }

    template <class Body>
    void for_blocks(int turn, Body body) const {
        const int expert = active_.data()[turn], end = starts_.data()[expert + 1];
        for (int first = starts_.data()[expert]; first < end; first += kBlockTokens)
            body(first, std::min(kBlockTokens, end - first));
    }

    void compute_hidden(int turn, Panel panel, float* gates) const {
        const Projector &gate = active(turn).inward[0], &up = active(turn).inward[1];
        const bool last_panel = panel.first + panel.rows == gate.rows();
        const uint8_t* next = last_panel ? active(turn + 1).inward[0].weights({}) : gate.weights(panel.following());
        for_blocks(turn, [&](int first, int count) {
            float* values = gates + count * kPanelRows;
            gate.multiply(panel, inputs_[0] + first, count, gates, up.weights(panel));
            up.multiply(panel, inputs_[1] + first, count, values, next);
            for (int i = 0; i < count; ++i)
                context_.kernels.gate(op_.gating, gates + i * kPanelRows, values + i * kPanelRows, panel.rows,
                                      hidden_[first + i] + panel.first);
        });
    }

    // One task owns these columns of every token's result, and adds the experts to them in a fixed order.
    void sum_outputs(Panel panel, int tokens, float* tile) const {
        const auto result = [&](int token) { return context_.row(op_.out, token) + panel.first; };
        for (int token = 0; token < tokens; ++token) {
            if (op_.residual == kNoValue)
                std::fill_n(result(token), panel.rows, 0.0F);
            else
                std::copy_n(context_.row(op_.residual, token) + panel.first, panel.rows, result(token));
        }
        for (int turn = 0; turn < active_count_; ++turn) {
            const uint8_t* next = active(turn + 1).down.weights(turn + 1 < active_count_ ? panel : panel.following());
            for_blocks(turn, [&](int first, int count) {
                const void* inputs[kBlockTokens];
                for (int i = 0; i < count; ++i) inputs[i] = staged_hidden_[first + i];
                active(turn).down.multiply(panel, inputs, count, tile, next);
                for (int i = 0; i < count; ++i) {
                    const Choice& choice = choices_.data()[first + i];
                    float* out = result(choice.token);
                    context_.kernels.add_scaled(out, choice.weight, tile + i * kPanelRows, panel.rows, out);
                }
            });
        }
    }

    const op::Experts& op_;
    Context& context_;
    const int routed_, per_token_;
    std::vector<Expert> experts_;
    int hidden_width_ = 0;  // of the widest expert
    int active_count_ = 0;

    std::array<Form, 2> forms_;
    Buffer<Choice> choices_;      // sorted; the next four go by this order too
    Buffer<const void*> inputs_;  // [gate and up, choices]
    Buffer<uint8_t> reordered_;   // [choices, gate and up]: what the inputs of reordered weights point at
    Buffer<float> hidden_;
    Buffer<uint8_t> staged_hidden_;
    Buffer<int> places_;  // [tokens, per_token_]: where each choice was sorted to
    Buffer<int> starts_, active_;
    Buffer<float> normalized_, spare_, tiles_;
};

}  // namespace

OperationPtr compile_op(const op::Experts& op, Context& context) {
    KERF_ASSERT(!op.ticket);  // the CPU is who answers the mail
    return std::make_unique<Experts>(op, context);
}

}  // namespace kerf::cpu
