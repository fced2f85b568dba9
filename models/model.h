// A checkpoint understood as an architecture: its sizes, its weights, and how to build its graph.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ggml/graph/ops.h"
#include "models/pooling.h"
#include "models/split/partition.h"
#include "quant/checkpoint.h"
#include "quant/quantize.h"

namespace kerf {

struct Adapter;
struct VisionTower;

// Where a GPT-OSS checkpoint with one module per expert has its gate rows (--expert-rows): in `gate_proj`, or on the
// even rows of `gate_proj` stacked on `up_proj`. Producers write both under the same names.
enum class ExpertRows : uint8_t { detect, separate, interleaved };

struct ScaledAdapter {
    std::shared_ptr<const Adapter> adapter;
    float scale = 1;
};

struct ModelOptions {
    Quantize quantize = Quantize::none;
    ExpertRows expert_rows = ExpertRows::detect;
    std::filesystem::path mmproj;  // a GGUF's vision tower; by default the one beside it

    // A file with the model's MTP head and no layers, or a DFlash drafter for it. By default the checkpoint's own head,
    // or else a file beside it that has one.
    std::shared_ptr<Checkpoint> draft_head;

    std::vector<ScaledAdapter> adapters;
};

struct ModelInfo {
    std::string architecture;  // as transformers names it: "qwen3_5_moe"
    int vocabulary = 0;        // columns of the logits
    int max_context = 0;
    bool has_experts = false;
    ModelSizes sizes;
    std::vector<std::string> notes;  // for the plan: the checkpoint's, and the model's own
    std::shared_ptr<const VisionTower> vision;
    std::string no_vision;      // why there is none
    std::string no_draft_head;  // likewise; empty if it has one
    int draft_block = 0;        // if that is a DFlash drafter, the most tokens that it guesses

    // Of an embedding model. In place of logits, its graph gives the last hidden states: [outputs, width].
    std::optional<Pooling> pooling;
    int width = 0;

    std::filesystem::path mmproj() const;  // the file that the tower comes from, if not the checkpoint
};

class Model {
public:
    // Reads the config and the headers. A tensor that is missing, mis-shaped or unexplained is an error that names it.
    static std::unique_ptr<Model> describe(Checkpoint& checkpoint, const ModelOptions& options);
    virtual ~Model() = default;

    // Whether the checkpoint is for ModelOptions::draft_head, and no model itself.
    static bool is_draft_head(Checkpoint& checkpoint);

    virtual const ModelInfo& info() const = 0;

    // Records the forward pass, from the step's tokens to the logits [outputs, vocabulary]. Splits are tested
    // against it.
    virtual Tensor build(Graph& graph) const = 0;

    // Cuts the weights, and records each device's part of the forward pass and of sampling.
    virtual SplitModel split(const Partition& partition) const = 0;
};

}  // namespace kerf
