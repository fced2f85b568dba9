// Reading the vision tower, as transformers stores it and as llama.cpp's converter does.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/setting.h"
#include "models/config.h"
#include "models/dialects/tensor_names.h"
#include "models/views.h"
#include "models/vision/mmproj.h"
#include "models/vision/tower.h"
#include "quant/containers/model_files.h"

namespace kerf {
namespace {

constexpr int kChannels = 3, kMaxPatch = 64, kMaxMerge = 4, kMaxTableSide = 256, kMaxTowerWidth = 1 << 13;
constexpr int kFrames = 2;  // a patch spans two frames of a video, and a still image fills both

// transformers has no setting for this. The converter writes the decoder's epsilon in its place, which is ignored.
constexpr float kEpsilon = 1e-6F;

struct Names {
    const char *patch_embed, *position_table, *blocks;
    const char *norm1, *qkv, *o_proj, *norm2, *fc1, *fc2;
    const char *merger_norm, *merger_fc1, *merger_fc2;
};
constexpr Names kTransformersNames = {"patch_embed.proj",
                                      "pos_embed",
                                      "blocks",
                                      "norm1",
                                      "attn.qkv",
                                      "attn.proj",
                                      "norm2",
                                      "mlp.linear_fc1",
                                      "mlp.linear_fc2",
                                      "merger.norm",
                                      "merger.linear_fc1",
                                      "merger.linear_fc2"};
constexpr Names kGgufNames = {"v.patch_embd", "v.position_embd", "v.blk",    "ln1",       "attn_qkv", "attn_out",
                              "ln2",          "ffn_up",          "ffn_down", "v.post_ln", "mm.0",     "mm.2"};

// The patch kernel for a still image: the sum of those for the two frames, which are two tensors or alternate in one.
class StillKernel : public Weight {
public:
    StillKernel(std::string name, int rows, int area, std::vector<ConstantPtr> stored)
        : Weight(std::move(name), {Codes::f32}, rows, kChannels * area), area_(area), stored_(std::move(stored)) {}

    void read(int first, int count, WeightRows& out) const override {
        std::vector<float> sums(int64_t{count} * cols());
        const int64_t frames = kFrames / std::ssize(stored_);  // in each tensor
        for (const ConstantPtr& tensor : stored_) {
            const std::vector<float> values = tensor->read();
            const float* value = values.data() + frames * first * cols();
            for (int64_t plane = 0; plane < frames * count * kChannels; ++plane)
                for (int i = 0; i < area_; ++i) sums[plane / frames * area_ + i] += *value++;
        }
        out.reset(type(), count, cols());
        std::memcpy(out.codes.data(), sums.data(), sums.size() * sizeof(float));
    }

private:
    int area_;
    std::vector<ConstantPtr> stored_;
};

class TowerReader {
public:
    TowerReader(Checkpoint& file, std::string prefix)
        : file_(file),
          gguf_(file.container() == Checkpoint::Container::gguf),
          names_(gguf_ ? kGgufNames : kTransformersNames),
          prefix_(std::move(prefix)) {}

    // `config` has the keys of transformers' vision_config.
    VisionTower read(const Config& config, int text_width) {
        const int width = config.size("hidden_size", kMaxTowerWidth), heads = config.size("num_heads", kMaxHeads, 16);
        const int hidden = config.size("intermediate_size", kMaxWidth), depth = config.size("depth", kMaxLayers);
        config.require_multiple("hidden_size", width, "num_heads", heads);
        if (width / heads % 4 != 0)
            throw Error(Status::bad_file, "{} must give heads of a multiple of 4", config.where("num_heads"));
        config.choice("hidden_act", {"gelu_pytorch_tanh"}, "gelu_pytorch_tanh");

        VisionTower tower{.format = {.patch = config.size("patch_size", kMaxPatch, 16),
                                     .merge = config.size("spatial_merge_size", kMaxMerge, 2)},
                          .heads = heads};
        tower.patch_embed = patch_embed(width, tower.format.patch);
        read_position_table(tower);
        for (int index = 0; index < depth; ++index) tower.blocks.push_back(block(index, width, hidden));
        const int joined = tower.format.merge * tower.format.merge * width;
        tower.merger_norm = norm(names_.merger_norm, width);
        tower.merger_fc1 = projection(names_.merger_fc1, joined, joined);
        tower.merger_fc2 = projection(names_.merger_fc2, text_width, joined);
        for (const std::string& tensor : file_.unused())
            if (tensor.starts_with(prefix_))
                throw Error(Status::unsupported, "{}: the vision tower has no place for the tensor {:.200}",
                            file_.path().string(), tensor);
        return tower;
    }

private:
    ConstantPtr floats(const std::string& tensor, const std::vector<int64_t>& shape) {
        return file_.floats(prefix_ + tensor, shape);
    }

    AffineNorm norm(const std::string& module, int width) {
        return {floats(module + ".weight", {width}), floats(module + ".bias", {width}), kEpsilon};
    }

    Projection projection(const std::string& module, int rows, int inputs) {
        return {file_.matrix(prefix_ + module, rows, inputs), floats(module + ".bias", {rows})};
    }

    Projection patch_embed(int width, int patch) {
        const std::string module = names_.patch_embed;
        std::vector<ConstantPtr> stored;
        if (gguf_) {
            for (const char* frame : {".weight", ".weight.1"})
                stored.push_back(floats(module + frame, {width, kChannels, patch, patch}));
        } else {
            stored.push_back(floats(module + ".weight", {width, kChannels, kFrames, patch, patch}));
        }
        return {std::make_shared<StillKernel>(prefix_ + module, width, patch * patch, std::move(stored)),
                floats(module + ".bias", {width})};
    }

    void read_position_table(VisionTower& tower) {
        const std::string tensor = text("{}.weight", names_.position_table);
        const std::vector<int64_t> shape = file_.shape(prefix_ + tensor);
        const double side = shape.empty() ? 1 : std::sqrt(static_cast<double>(shape[0]));
        tower.table_side = static_cast<int>(std::clamp<double>(side, 1, kMaxTableSide));
        tower.position_table = floats(tensor, {tower.table_side * tower.table_side, tower.width()});
    }

    VisionBlock block(int index, int width, int hidden) {
        const auto child = [&](const char* name) { return text("{}.{}.{}", names_.blocks, index, name); };
        const Projection qkv = projection(child(names_.qkv), 3 * width, width);
        return {.norm1 = norm(child(names_.norm1), width),
                .norm2 = norm(child(names_.norm2), width),
                .q_proj = select_part(qkv, "query", {{0, width}}),
                .k_proj = select_part(qkv, "key", {{width, width}}),
                .v_proj = select_part(qkv, "value", {{2 * width, width}}),
                .o_proj = projection(child(names_.o_proj), width, width),
                .fc1 = projection(child(names_.fc1), hidden, width),
                .fc2 = projection(child(names_.fc2), width, hidden)};
    }

    Checkpoint& file_;
    bool gguf_;
    const Names& names_;
    std::string prefix_;
};

void read_channels(const Json& given, const std::string& where, float least, std::array<float, kChannels>& values) {
    if (given.is_null()) return;
    const Json::Array& numbers = given.array(where);
    const auto is_sound = [&](const Json& number) {
        return number.number(where) >= least && number.number(where) <= 1;
    };
    if (numbers.size() != kChannels || !std::ranges::all_of(numbers, is_sound))
        throw Error(Status::bad_file, "{} must be three numbers from {} to 1", where, least);
    for (int i = 0; i < kChannels; ++i) values[i] = static_cast<float>(numbers[i].number(where));
}

// `settings` has the keys of transformers' image processor. Those that it lacks keep Qwen's published values.
void read_processor(const Config& settings, ImageFormat& format) {
    read_channels(settings["image_mean"], settings.where("image_mean"), 0, format.mean);
    read_channels(settings["image_std"], settings.where("image_std"), 0.001F, format.deviation);
    format.min_pixels = settings.size("min_pixels", INT32_MAX, format.min_pixels);
    format.max_pixels = settings.size("max_pixels", INT32_MAX, format.max_pixels);
}

// They are in preprocessor_config.json, or as transformers 5 saves them, nested in processor_config.json.
Config processor_settings(const std::filesystem::path& folder) {
    const std::filesystem::path own = folder / "preprocessor_config.json", nested = folder / "processor_config.json";
    const Json given = is_file(own)      ? read_model_json(own)
                       : is_file(nested) ? read_model_json(nested)["image_processor"]
                                         : Json();
    Config settings((is_file(own) ? own : nested).string());
    settings.set("min_pixels", given["size"]["shortest_edge"], "size.shortest_edge");
    settings.set("max_pixels", given["size"]["longest_edge"], "size.longest_edge");
    for (const char* key : {"image_mean", "image_std", "min_pixels", "max_pixels"}) settings.set(key, given[key], key);
    return settings;
}

VisionTower read_from_folder(Checkpoint& checkpoint, int text_width) {
    const std::string prefix = prefix_of(checkpoint, "visual.pos_embed").value_or("model.") + "visual.";
    const Json& top = checkpoint.config();
    if (!top["vision_config"].is_object() || !checkpoint.has(prefix + "patch_embed.proj.weight"))
        throw Error(Status::unsupported, "{} has no vision weights; use a release that has them",
                    checkpoint.path().string());
    Config config((checkpoint.path() / "config.json").string());
    for (const auto& [key, value] : top["vision_config"].object("")) config.set(key, value, "vision_config." + key);
    config.set("image_token_id", top["image_token_id"], "image_token_id");

    VisionTower tower = TowerReader(checkpoint, prefix).read(config, text_width);
    read_processor(processor_settings(checkpoint.path()), tower.format);
    tower.format.placeholder = config.count("image_token_id", kMaxVocabulary, 248056);
    return tower;
}

int find_placeholder(const Checkpoint& model) {
    if (const Json& given = model.config()["tokenizer.ggml.tokens"]; given.is_array()) {
        const Json::Array& tokens = given.array("");
        if (const auto found = std::ranges::find(tokens, Json("<|image_pad|>")); found != tokens.end())
            return static_cast<int>(found - tokens.begin());
    }
    throw Error(Status::unsupported, "{} has no token <|image_pad|>", model.path().string());
}

VisionTower read_from_mmproj(Checkpoint& file, const Checkpoint& model, int text_width) {
    constexpr std::pair<const char*, const char*> kKeys[] = {{"hidden_size", "embedding_length"},
                                                             {"intermediate_size", "feed_forward_length"},
                                                             {"depth", "block_count"},
                                                             {"num_heads", "attention.head_count"},
                                                             {"patch_size", "patch_size"},
                                                             {"spatial_merge_size", "spatial_merge_size"},
                                                             {"image_mean", "image_mean"},
                                                             {"image_std", "image_std"},
                                                             {"min_pixels", "image_min_pixels"},
                                                             {"max_pixels", "image_max_pixels"}};
    Config config(file.path().string());
    for (const auto& [key, name] : kKeys) {
        const std::string spelling = text("clip.vision.{}", name);
        config.set(key, file.config()[spelling], spelling);
    }
    VisionTower tower = TowerReader(file, "").read(config, text_width);
    read_processor(config, tower.format);
    tower.format.placeholder = find_placeholder(model);
    tower.mmproj = file.path();
    return tower;
}

}  // namespace

VisionTower VisionTower::read(Checkpoint& checkpoint, const std::filesystem::path& mmproj, int text_width) {
    if (checkpoint.container() == Checkpoint::Container::gguf)
        return read_from_mmproj(*open_mmproj(checkpoint, mmproj, text_width), checkpoint, text_width);
    if (!mmproj.empty())
        throw Error(Status::invalid_argument, "{} goes with a GGUF model, and {} is none", setting(Setting::mmproj),
                    checkpoint.path().string());
    return read_from_folder(checkpoint, text_width);
}

}  // namespace kerf
