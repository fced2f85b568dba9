// The producers' files, changed in the ways that real ones differ or go wrong.
#include "quant/formats/module_rules.h"
#include "tests/quant/files.h"

namespace kerf::test {
namespace {

std::vector<float> read(const EditableCheckpoint& files, const std::string& module, int rows, int inputs) {
    return dequantize(*files.open()->matrix(module, rows, inputs));
}

std::vector<float> read_symmetric_gptq(const EditableCheckpoint& files) {
    return read(files, "model.short_last_group", 32, 160);
}
std::vector<float> read_act_order(const EditableCheckpoint& files) { return read(files, "model.act_order", 32, 160); }

TEST(Formats, WhatIsNotReadIsRefusedByName) {
    struct Case {
        const char *fixture, *settings, *word;
    };
    for (const Case& each : std::initializer_list<Case>{
             {"gptq", R"({"quant_method": "bitsandbytes"})", "bitsandbytes"},
             {"gptq", R"({"checkpoint_format": "marlin"})", "marlin"},
             {"gptq", R"({"pack_dtype": "int16"})", "int16"},
             {"gptq", R"({"bits": 9})", "bits 9"},
             {"awq", R"({"version": "GEMV"})", "gemv"},
             {"auto_round", R"({"data_type": "mx_int"})", "mx_int"},
             {"auto_round", R"({"spinquant_config": {"r1": true}})", "spinquant_config"},
             {"auto_round", R"({"act_bits": 8})", "act_bits"},
             {"auto_round", R"({"rotation_config": {"size": 32}})", "rotation_config"},
             {"auto_round", R"({"packing_format": "auto_round:mlx"})", "auto_round:mlx"},
             {"compressed_tensors", R"({"format": "marlin-24"})", "marlin-24"},
             {"compressed_tensors", R"({"transform_config": {"config_groups": {"u": {}}}})", "transform_config"},
             {"compressed_tensors", R"({"sparsity_config": {"format": "sparse-24-bitmask"}})", "sparse-24-bitmask"},
             {"fp8_block", R"({"fmt": "e5m2"})", "e5m2"},
             {"modelopt", R"({"quant_algo": "W4A8_AWQ"})", "W4A8_AWQ"},
         }) {
        EditableCheckpoint files(each.fixture);
        files.configure(each.settings);
        EXPECT_TRUE(fails_with(Status::unsupported, {each.word}, [&] { files.open(); })) << each.settings;
    }
}

TEST(Formats, AutoRoundsFloatsAreLaidOutAsThoseOfCompressedTensors) {
    const EditableCheckpoint original("compressed_tensors");
    EditableCheckpoint files = original;
    files.quantization = nullptr;
    files.configure(R"({"quant_method": "auto-round", "packing_format": "auto_round:llm_compressor", "sym": true,
        "data_type": "mx_fp", "bits": 4, "group_size": 32, "act_bits": 4, "extra_config": {"model.mxfp8": {"bits": 8.0},
        "model.nvfp4": {"data_type": "nv_fp", "group_size": 16}, "model.w4": {"data_type": "mx_int"}}})");
    for (const auto& [module, rows, inputs] :
         {std::tuple{"model.mxfp4", 3, 2880}, {"model.mxfp8", 7, 96}, {"model.nvfp4", 7, 80}})
        EXPECT_EQ(read(files, module, rows, inputs), read(original, module, rows, inputs)) << module;
    EXPECT_EQ(files.open()->notes().size(), 1);
    EXPECT_TRUE(fails_with(Status::unsupported, {"mx_int"}, [&] { read(files, "model.w4", 7, 80); }));
}

TEST(Formats, ATensorThatContradictsItsConfigIsNamed) {
    for (const auto& [settings, word] : std::map<std::string, std::string>{
             {R"({"bits": 8})", "short_last_group.qweight has shape [20, 32]"},
             {R"({"group_size": 32})", "short_last_group.qzeros has shape [2, 4]"},
             {R"({"group_size": 0})", "group_size must be positive"},
             {R"({"bits": null})", "bits must be a whole number"},
         }) {
        EditableCheckpoint files("gptq");
        files.configure(settings);
        EXPECT_TRUE(fails_with(Status::bad_file, {word}, [&] { read_symmetric_gptq(files); }));
    }
}

TEST(Formats, PackedWeightsNeedTheirScalesAndAConfig) {
    EditableCheckpoint files("gptq");
    files.tensors.erase("model.act_order.scales");
    EXPECT_TRUE(fails_with(Status::bad_file, {"model.act_order.scales is missing"}, [&] { read_act_order(files); }));
    files.quantization = nullptr;
    EXPECT_TRUE(
        fails_with(Status::bad_file, {"model.act_order", "no quantization_config"}, [&] { read_act_order(files); }));
}

TEST(Formats, NanScalesAndCodesAreNamedWhenRead) {
    struct Case {
        const char *fixture, *module, *tensor;
        int rows, inputs;
        std::string bytes;
    };
    for (const Case& each : std::initializer_list<Case>{
             {"awq", "model.layer", "model.layer.scales", 32, 96, "\x01\x7e"},
             {"compressed_tensors", "model.mxfp4", "model.mxfp4.weight_scale", 3, 2880, "\xff"},
             {"compressed_tensors", "model.nvfp4", "model.nvfp4.weight_scale", 7, 80, "\x7f"},
             {"compressed_tensors", "model.nvfp4", "model.nvfp4.weight_global_scale", 7, 80, std::string(4, '\0')},
             {"fp8_block", "model.ragged", "model.ragged.weight", 131, 133, "\xff"},
         }) {
        EditableCheckpoint files(each.fixture);
        std::string& bytes = files.tensors.at(each.tensor).bytes;
        bytes.replace(bytes.size() - each.bytes.size(), each.bytes.size(), each.bytes);
        const WeightPtr weight = files.open()->matrix(each.module, each.rows, each.inputs);
        EXPECT_TRUE(fails_with(Status::bad_file, {each.tensor, "NaN"}, [&] { dequantize(*weight); }));
    }
}

TEST(Formats, NotesTellOfActivationAndCacheScalesThatAreNotUsed) {
    EXPECT_TRUE(EditableCheckpoint("gptq").open()->notes().empty());
    const auto checkpoint = EditableCheckpoint("modelopt").open();
    checkpoint->matrix("model.attn.k_proj", 7, 80);
    const std::vector<std::string> notes = checkpoint->notes();
    ASSERT_EQ(notes.size(), 2U);
    EXPECT_NE(notes[0].find("activations are not rounded"), std::string::npos);
    EXPECT_NE(notes[1].find("KV cache"), std::string::npos);
}

TEST(Gptq, SymmetricFilesMayStoreEitherVersionsZeroPointButNoOther) {
    EditableCheckpoint files("gptq");
    const std::vector<float> expected = read_symmetric_gptq(files);
    std::string& zeros = files.tensors.at("model.short_last_group.qzeros").bytes;
    zeros.assign(zeros.size(), '\x88');
    EXPECT_EQ(read_symmetric_gptq(files), expected);
    for (const std::string& wrong : {std::string(zeros.size(), '\x99'), zeros.substr(1) + '\x78'}) {
        zeros = wrong;
        EXPECT_TRUE(fails_with(Status::bad_file, {"short_last_group.qzeros", "symmetric"},
                               [&] { read_symmetric_gptq(files); }));
    }
}

TEST(Gptq, GroupsOfUnevenSizeAreFilledUp) {
    EditableCheckpoint files;
    files.configure(R"({"quant_method": "gptq", "bits": 8, "group_size": 2, "sym": true})");
    files.tensors = {{"m.qweight", {"I32", {2, 1}, bytes_of<uint8_t>({129, 130, 131, 132, 133, 134, 0, 0})}},
                     {"m.qzeros", {"I32", {3, 1}, std::string(12, '\x7f')}},
                     {"m.scales", {"F32", {3, 1}, bytes_of<float>({1, 10, 100})}},
                     {"m.g_idx", {"I32", {6}, bytes_of<int32_t>({2, 0, 2, 2, 0, 2})}}};
    const WeightPtr weight = files.open()->matrix("m", 1, 6);
    EXPECT_EQ(dequantize(*weight), (std::vector<float>{100, 2, 300, 400, 5, 600}));
    std::vector<int> order = {1, 4};
    order.resize(16, -1);
    order.insert(order.end(), {0, 2, 3, 5});
    EXPECT_EQ(weight->order(), order);
}

TEST(Gptq, AGroupIndexOutOfRangeIsNamed) {
    for (const int32_t group : {3, -1}) {
        EditableCheckpoint files("gptq");
        files.tensors.at("model.act_order.g_idx").bytes.replace(8, 4, bytes_of<int32_t>({group}));
        EXPECT_TRUE(fails_with(Status::bad_file, {"model.act_order.g_idx", "input 2"}, [&] { read_act_order(files); }));
    }
}

TEST(Gptq, OnlyABiasOfZerosIsExplainedAway) {
    for (const char byte : {'\0', '\1'}) {
        EditableCheckpoint files("gptq");
        std::erase_if(files.tensors, [](const auto& tensor) { return !tensor.first.starts_with("model.act_order."); });
        files.tensors["model.act_order.bias"] = {"F16", {32}, std::string(63, '\0') + byte};
        const auto checkpoint = files.open();
        checkpoint->matrix("model.act_order", 32, 160);
        EXPECT_EQ(checkpoint->unused().size(), byte ? 1U : 0U);
    }
}

TEST(Gptq, TheSideFileFillsInWhatConfigJsonLeavesOut) {
    const EditableCheckpoint files("gptq_v2");
    const TempFolder folder;
    folder.write("model.safetensors", safetensors_file(files.tensors));
    folder.write("config.json", R"({"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32}})");
    folder.write("quantize_config.json", R"({"bits": 2, "checkpoint_format": "gptq_v2"})");
    EXPECT_EQ(dequantize(*Checkpoint::open(folder.path())->matrix("model.zero_points", 32, 96)),
              read(files, "model.zero_points", 32, 96));
}

TEST(CompressedTensors, UnsetIndicesAndZeroPointsOfZeroChangeNothing) {
    EditableCheckpoint files("compressed_tensors");
    const std::vector<float> expected = read(files, "model.w4", 5, 2112);
    files.tensors["model.w4.weight_g_idx"] = {"I32", {2112}, bytes_of(std::vector<int32_t>(2112, -1))};
    files.tensors["model.w4.weight_zero_point"] = {"I8", {5, 33}, std::string(165, '\0')};
    EXPECT_EQ(read(files, "model.w4", 5, 2112), expected);
    files.tensors["model.w4.weight_zero_point"].bytes[7] = 1;
    EXPECT_TRUE(
        fails_with(Status::bad_file, {"w4.weight_zero_point", "symmetric"}, [&] { read(files, "model.w4", 5, 2112); }));
}

TEST(CompressedTensors, ACodeBeyondItsBitsIsNamed) {
    EditableCheckpoint files("compressed_tensors");
    files.tensors.at("model.int4_naive_zero.weight").bytes[100] = 8;
    EXPECT_TRUE(fails_with(Status::bad_file, {"int4_naive_zero.weight", "4 bits"},
                           [&] { read(files, "model.int4_naive_zero", 7, 48); }));
}

TEST(CompressedTensors, APackedModuleThatNoGroupTargetsIsNamed) {
    EditableCheckpoint files("compressed_tensors_0_16");
    files.tensors["stray.weight_packed"] = files.tensors.at("model.act_order.weight_packed");
    EXPECT_TRUE(fails_with(Status::bad_file, {"stray", "config_groups"}, [&] { read(files, "stray", 21, 96); }));
}

TEST(ModuleRules, NamesComeFirstThenPatternsInOrderUnderAnyPrefix) {
    ModuleRules rules;
    rules.add_pattern("mlp", true, 0);
    rules.add_pattern(R"(model\.layers\.1\.)", true, 1);
    rules.add_pattern("mlp", false, 2);
    rules.add_name("model.language_model.layers.1.mlp.up", 3);
    EXPECT_EQ(rules.find("model.layers.1.mlp.up"), 3U);
    EXPECT_EQ(rules.find("model.layers.1.mlp.down"), 1U);
    EXPECT_EQ(rules.find("language_model.model.layers.1.attn"), 1U);
    EXPECT_EQ(rules.find("model.layers.2.mlp.down"), 2U);
    EXPECT_EQ(rules.find("lm_head"), std::nullopt);
}

TEST(ModuleRules, ABrokenOrExplosivePatternIsAnError) {
    ModuleRules rules;
    EXPECT_TRUE(fails_with(Status::bad_file, {"(unclosed"}, [&] { rules.add_pattern("(unclosed", true, 0); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"UTF"}, [&] { rules.add_pattern("(*UTF).", true, 0); }));
    rules.add_pattern(R"((.*)*\d\d)", true, 0);
    EXPECT_TRUE(
        fails_with(Status::unsupported, {"steps"}, [&] { rules.find("model.layers.1.linear_attn.in_proj_qkv"); }));
}

TEST(ModuleRules, ManyPatternsAndSearchesShareTheirLimits) {
    ModuleRules rules(10'000);
    rules.add_pattern(R"(.*\.\d+\.x)", true, 0);
    EXPECT_EQ(rules.find("model.layers.1.x"), 0U);
    EXPECT_TRUE(fails_with(Status::unsupported, {"steps in all"}, [&] {
        for (int layer = 0; layer < 10'000; ++layer) rules.find(text("model.layers.{}.y.x", layer));
    }));
    EXPECT_TRUE(fails_with(Status::unsupported, {"compile to more"}, [&] {
        for (size_t i = 1; i < ModuleRules::kMaxPatterns; ++i) rules.add_pattern("(a?b*){500}", true, i);
    }));
}

}  // namespace
}  // namespace kerf::test
