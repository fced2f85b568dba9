// Linear layers in two passes: each token's inputs are prepared once, then panels of rows go through all tokens.
#include "base/error.h"
#include "ggml/cpu/convolution.h"
#include "ggml/cpu/operation.h"
#include "ggml/cpu/projector.h"

namespace kerf::cpu {
namespace {

class Linear : public Operation {
public:
    Linear(const op::Linear& op, Context& context) : op_(op), context_(context) {
        const int tokens = context.most_rows(op.x);
        int widest = 0;
        for (const op::Linear::Part& described : op.parts) {
            Part part{Projector(described.projection, context)};
            const auto twin = std::ranges::find_if(
                parts_, [&](const Part& other) { return part.projector.stages_like(other.projector); });
            part.stages = twin == parts_.end();
            part.staged =
                part.stages ? context.scratch.reserve<uint8_t>(part.projector.staged_bytes(), tokens) : twin->staged;
            if (described.conv) part.convolver.emplace(described.conv, part.projector.rows(), context);
            KERF_ASSERT(!op.pair || (!described.conv && op.parts.size() == 2));
            widest = std::max(widest, part.projector.padded_cols());
            parts_.push_back(part);
        }
        prepared_ = context.per_thread<float>(context.width(op.x));
        spare_ = context.per_thread<float>(widest);
        tiles_ = context.per_thread<float>((op.pair ? 2 : 1) * kPanelRows * std::min(tokens, kBlockTokens));
    }

    void load() override {
        for (const Part& part : parts_)
            if (part.convolver) part.convolver->load();
    }

    void run(const Step& step) override {
        const int tokens = context_.rows(op_.x, step);
        if (tokens == 0) return;
        for (Part& part : parts_)
            if (part.convolver) part.convolver->begin(step);
        context_.parallel(tokens, [&](int token, int thread) { stage(token, thread); });

        const size_t results = op_.pair ? 1 : parts_.size();
        int64_t rows = 0;
        int wanted[op::Linear::kMaxParts] = {};
        for (size_t part = 0; part < results; ++part) rows += wanted[part] = wanted_rows(part, step);
        const PanelCutter cutter(rows, context_.threads());
        int tasks = 0;
        for (size_t part = 0; part < results; ++part) tasks += cutter.count(wanted[part]);

        context_.parallel(tasks, [&](int index, int thread) {
            size_t part = 0;
            while (index >= cutter.count(wanted[part])) index -= cutter.count(wanted[part++]);
            const Panel panel = cutter.panel(index, wanted[part]);
            for (int first = 0; first < tokens; first += kBlockTokens)
                compute(step, part, panel, first, std::min(kBlockTokens, tokens - first), tiles_[thread]);
        });
    }

private:
    struct Part {
        Projector projector;
        bool stages = false;  // else an earlier part does it for both
        Buffer<uint8_t> staged;
        std::optional<Convolver> convolver;
    };

    // Of a draft pass's logits, only those that some run may draw.
    int wanted_rows(size_t part, const Step& step) const {
        const int rows = parts_[part].projector.rows();
        const auto* end_draft = std::get_if<op::EndDraft>(&context_.program().graph().ops.back());
        if (!end_draft || end_draft->logits != op_.parts[part].out) return rows;
        int drawable = 0;
        for (const Run& run : step.runs) drawable = std::max(drawable, run.sampling.vocabulary);
        return std::min(rows, drawable);
    }

    void stage(int token, int thread) const {
        const int width = context_.width(op_.x);
        float* prepared = prepared_[thread];
        const float* x = context_.normalized(op_.norm, context_.row(op_.x, token), width, prepared);
        if (op_.input_gate != kNoValue) {
            context_.kernels.gate(op_.input_gating, context_.row(op_.input_gate, token), x, width, prepared);
            x = prepared;
        }
        for (const Part& part : parts_)
            if (part.stages) part.projector.stage(x, spare_[thread], part.staged[token]);
    }

    static void multiply(const Part& part, Panel panel, int first, int tokens, float* tile, const uint8_t* next) {
        const void* inputs[kBlockTokens];
        for (int token = 0; token < tokens; ++token) inputs[token] = part.staged[first + token];
        part.projector.multiply(panel, inputs, tokens, tile, next);
    }

    void compute(const Step& step, size_t index, Panel panel, int first, int tokens, float* tile) const {
        const Part& part = parts_[index];
        const ValueId result = op_.parts[index].out;
        const int pair_offset = tokens * kPanelRows;
        const uint8_t* next = part.projector.weights(panel.following());
        multiply(part, panel, first, tokens, tile, op_.pair ? parts_[1].projector.weights(panel) : next);
        if (op_.pair) multiply(parts_[1], panel, first, tokens, tile + pair_offset, next);
        if (part.convolver)
            part.convolver->apply(step, first, tokens, panel, tile, kPanelRows, context_.row(result, first));

        for (int token = first; token < first + tokens; ++token, tile += kPanelRows) {
            float* out = context_.row(result, token) + panel.first;
            if (op_.pair)
                context_.kernels.gate(*op_.pair, tile, tile + pair_offset, panel.rows, out);
            else if (!part.convolver)
                std::copy_n(tile, panel.rows, out);
            if (op_.residual != kNoValue)
                context_.kernels.add_scaled(out, 1, context_.row(op_.residual, token) + panel.first, panel.rows, out);
        }
    }

    const op::Linear& op_;
    Context& context_;
    std::vector<Part> parts_;
    Buffer<float> prepared_, spare_, tiles_;
};

}  // namespace

OperationPtr compile_op(const op::Linear& op, Context& context) { return std::make_unique<Linear>(op, context); }

}  // namespace kerf::cpu
