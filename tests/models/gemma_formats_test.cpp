// Gemma 4 in each published format, with the names and the experts' layouts that its checkpoints have. The oracle is
// the same model in f32, from weights that the test has unpacked.
#include "models/plan/plan.h"
#include "tests/models/builder.h"
#include "tests/models/logits.h"
#include "tests/models/packers.h"
#include "tests/models/synthetic.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

// As in the 26B, the MLP and the experts end in half a block of 128, and so a stack's gate rows end inside one.
constexpr int kWidth = 256, kExperts = 8, kHidden = 192;
constexpr const char* kPrefix = "model.language_model.";

enum class Experts : uint8_t {
    listed,   // experts.0.gate_proj.weight_packed
    nested,   // moe.experts.0.gate_proj.weight
    stacked,  // experts.gate_up_proj_packed
    floats,   // experts.gate_up_proj, as in the original
};

struct Format {
    const char* name;
    Packer pack;
    Experts experts = Experts::listed;
    bool packs_router = false;
};

std::vector<Format> formats() {
    return {{"GPTQ", pack::gptq},
            {"GPTQ beside float experts", pack::gptq, Experts::floats},
            {"AutoRound", pack::auto_round, Experts::listed, true},
            {"AWQ", pack::awq},
            {"W4A16", pack::w4a16, Experts::listed, true},
            {"W4A16, stacked", pack::w4a16, Experts::stacked},
            {"W4A16 with zero points, stacked", pack::w4a16_asymmetric, Experts::stacked},
            {"W8A8", pack::w8a8},
            {"FP8 by row", pack::fp8_by_row, Experts::listed, true},
            {"FP8 by row, stacked", pack::fp8_by_row, Experts::stacked},
            {"MXFP4", pack::mxfp4},
            {"MXFP4, stacked", pack::mxfp4, Experts::stacked},
            {"NVFP4", pack::nvfp4, Experts::listed, true},
            {"ModelOpt's NVFP4", pack::modelopt_nvfp4},
            {"ModelOpt's NVFP4, nested", pack::modelopt_nvfp4, Experts::nested},
            {"ModelOpt's FP8", pack::modelopt_fp8},
            {"FP8 blocks, stacked", pack::fp8_blocks, Experts::stacked}};
}

// A windowed layer, then a global one.
CheckpointFiles float_gemma(bool sparse) {
    Json config = Json::parse(R"({"model_type": "gemma4_text", "num_hidden_layers": 2, "intermediate_size": 320,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "global_head_dim": 128, "vocab_size": 300,
        "num_global_key_value_heads": 1, "attention_k_eq_v": true, "sliding_window": 8, "rms_norm_eps": 1e-6,
        "max_position_embeddings": 256, "final_logit_softcapping": 30, "top_k_experts": 2})",
                              "the config");
    config.set("hidden_size", kWidth);
    config.set("enable_moe_block", sparse);
    config.set("num_experts", kExperts);
    config.set("moe_intermediate_size", kHidden);
    CheckpointBuilder builder(config, CheckpointBuilder::bf16, kPrefix);
    builder.gemma_layer(0, false);
    builder.gemma_layer(1, true);
    builder.files.tensors.erase("lm_head.weight");
    builder.files.config = Json::Object{{"model_type", "gemma4"}, {"text_config", config}};
    return std::move(builder.files);
}

void add_to_stack(StoredTensor& stack, const StoredTensor& expert) {
    stack.dtype = expert.dtype;
    stack.shape = expert.shape;
    stack.shape.insert(stack.shape.begin(), kExperts);
    stack.bytes += expert.bytes;
}

// One model, twice.
struct Twins {
    Twins(const Format& format, bool sparse) {
        const CheckpointFiles original = float_gemma(sparse);
        packed.config = floats.config = original.config;
        packed.config.set("quantization_config", quantization_configs().at(format.pack));
        for (const auto& [name, tensor] : original.tensors) {
            if (name.find(".experts.") != name.npos) continue;
            if (name.ends_with("_proj.weight") || (format.packs_router && name.ends_with("router.proj.weight"))) {
                const std::string module = name.substr(0, name.rfind('.'));
                floats.tensors[name] = add_module(format, module, tensor.shape[0], tensor.shape[1]);
            } else {
                packed.tensors[name] = floats.tensors[name] = tensor;
            }
        }
        for (int layer = 0; sparse && layer < 2; ++layer)
            for (int expert = 0; expert < kExperts; ++expert) add_expert(format, layer, expert);
    }

    CheckpointFiles packed, floats;

private:
    StoredTensor add_module(const Format& format, const std::string& module, int64_t rows, int64_t inputs) {
        const PackedMatrix matrix = format.pack(module, static_cast<int>(rows), static_cast<int>(inputs));
        for (const auto& [part, tensor] : matrix.parts) packed.tensors[text("{}.{}", module, part)] = tensor;
        return stored(matrix.values, "F32");
    }

    void add_expert(const Format& format, int layer, int expert) {
        const std::string experts = text("{}layers.{}.experts", kPrefix, layer);
        if (format.experts == Experts::stacked || format.experts == Experts::floats) {
            add_slice(format, experts + ".gate_up_proj", expert, 2 * kHidden, kWidth);
            add_slice(format, experts + ".down_proj", expert, kWidth, kHidden);
            return;
        }
        const std::string list =
            format.experts == Experts::nested ? text("{}layers.{}.moe.experts", kPrefix, layer) : experts;
        const auto add = [&](const char* part, int rows, int inputs) {
            return add_module(format, text("{}.{}.{}", list, expert, part), rows, inputs);
        };
        const std::string gate_up = add("gate_proj", kHidden, kWidth).bytes + add("up_proj", kHidden, kWidth).bytes;
        add_to_stack(floats.tensors[experts + ".gate_up_proj"], {"F32", {2L * kHidden, kWidth}, gate_up});
        add_to_stack(floats.tensors[experts + ".down_proj"], add("down_proj", kWidth, kHidden));
    }

    // A stack's name stands in the place of "weight".
    void add_slice(const Format& format, const std::string& stack, int expert, int rows, int inputs) {
        PackedMatrix matrix = format.pack(text("{}.{}", stack, expert), rows, inputs);
        add_to_stack(floats.tensors[stack], stored(matrix.values, "F32"));
        if (format.experts == Experts::floats) matrix.parts = {{"weight", stored(matrix.values, "F32")}};
        for (const auto& [part, tensor] : matrix.parts)
            add_to_stack(packed.tensors[stack + part.substr(std::string_view("weight").size())], tensor);
    }
};

// Dense models are left out where they would repeat the one before.
void for_each_gemma(const std::function<void(const Twins&)>& check) {
    Packer last = nullptr;
    for (const Format& format : formats()) {
        for (const bool sparse : {false, true}) {
            SCOPED_TRACE(text("{}, {}", format.name, sparse ? "with experts" : "dense"));
            if (sparse || format.pack != last) check(Twins(format, sparse));
        }
        last = format.pack;
    }
}

TEST(GemmaFormats, GiveTheLogitsOfTheirWeightsOnOneToThreeDevices) {
    const std::vector<int> tokens = {7, 299, 150, 0, 31, 7, 64, 200, 3, 99};
    for_each_gemma([&](const Twins& twins) {
        const std::unique_ptr<Model> model = twins.packed.describe();
        const std::vector<float> expected = logits_of(*twins.floats.describe(), scalar_device(1), tokens, {10});
        for (const size_t devices : {1, 2, 3}) {
            const Partition partition = tensor_split(*model, scalar_device(1), std::vector<double>(devices, 1));
            EXPECT_LT(worst_error(logits_of(*model, partition, tokens, {10}), expected, model->info().vocabulary),
                      kPreciseTolerance)
                << devices << " devices";
        }
    });
}

TEST_P(TunedBackend, GemmaFormatsAgreeWithTheScalarKernelsOnOneAndTwoDevices) {
    for_each_gemma([&](const Twins& twins) {
        const std::unique_ptr<Model> model = twins.packed.describe();
        expect_agreement_with_scalar(*model, device(), {9, 1, 2});
        expect_agreement_with_scalar(*model, tensor_split(*model, device(), {1, 1}), {9, 1});
    });
}

TEST(GemmaFormats, HaveNoSlowKernelOnTwoAmpereCards) {
    if (!KERF_HAS_CUDA) GTEST_SKIP() << "this build has no CUDA backend";
    for_each_gemma([](const Twins& twins) {
        const Plan plan = make_plan(*twins.packed.describe(), {.devices = "sm_86,sm_86", .absent_cards = true});
        ASSERT_TRUE(plan.fits()) << plan.refusal->message();
        for (const std::string& warning : messages_of(plan.warnings))
            EXPECT_EQ(warning.find("slow kernel"), warning.npos) << warning;
    });
}

TEST(GemmaFormats, AFaultInAPackedStackNamesItsTensor) {
    const Format format{"W4A16", pack::w4a16, Experts::stacked};
    const CheckpointFiles whole = Twins(format, true).packed;
    const std::string stack = text("{}layers.1.experts.down_proj", kPrefix);
    for (const std::string& name : {stack + "_packed", stack + "_scale"}) {
        for (const size_t axis : {0, 1, 2}) {
            CheckpointFiles files = whole;
            files.tensors[name].shape[axis] /= 2;
            files.tensors[name].bytes.resize(files.tensors[name].bytes.size() / 2);
            EXPECT_TRUE(fails_with(Status::bad_file, {name, "has shape"}, [&] { files.describe(); }));
        }
    }
    CheckpointFiles files = whole;
    files.tensors.erase(stack + "_scale");
    EXPECT_TRUE(fails_with(Status::bad_file, {stack + "_scale"}, [&] { files.describe(); }));
}

}  // namespace
}  // namespace kerf::test
