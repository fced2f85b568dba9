// The MTP head and DFlash: their logits against those of transformers and of the dflash package
// (tests/tools/draft_head_fixtures.py and dflash_fixtures.py), their files, and their plans.
#include <algorithm>
#include <cstring>

#include "base/os/files.h"
#include "runtime/engine/drafters/built_in.h"
#include "runtime/loaded_model.h"
#include "tests/models/builder.h"
#include "tests/models/fixture.h"
#include "tests/models/gguf_file.h"
#include "tests/models/logits.h"
#include "tests/models/packers.h"
#include "tests/support/json.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

constexpr int kChainAfter = 70, kChain = 3;  // as in the script
const std::vector<std::string> kHybrids = {"qwen3_5", "qwen3_5_moe", "qwen3_next"};

// A row for each token but the first, and then those of a greedy chain after the first kChainAfter tokens.
std::vector<float> recorded_logits(const Fixture& fixture) {
    const std::string bytes = read_file(fixture.folder / "head_logits.f32");
    std::vector<float> rows(bytes.size() / sizeof(float));
    std::memcpy(rows.data(), bytes.data(), bytes.size());
    return rows;
}

Plan plan_on(const Model& model, const Device& device, int slots = 1) {
    const int layers = static_cast<int>(model.info().sizes.layers.size());
    const SplitModel split = model.split({.devices = {device}, .stages = {{{0}, {1}, layers}}, .draft_head = true});
    const Capacity capacity{.tokens = 80,
                            .outputs = 10,
                            .slots = slots,
                            .context = 128,
                            .pages = 4,
                            .drafts = 6,
                            .copies_short_head = true};
    Plan plan{compile_split(split.split, capacity, compile).program, split.logits, split.sampled};
    plan.drafting = {.guesses = split.guesses, .head_logits = split.head_logits};
    return plan;
}

std::vector<float> head_logits(const Model& model, const std::vector<int>& tokens, const Device& device) {
    Stepper stepper(plan_on(model, device), {});
    PrefixCache cache(stepper.program(), 0);
    std::vector<float> got;
    score_with_head(stepper, cache, tokens,
                    [&](std::span<const float> row) { got.insert(got.end(), row.begin(), row.end()); });
    return got;
}

std::vector<double> head_errors(const Model& model, const Fixture& fixture, const Device& device = scalar_device(1)) {
    const int width = model.info().vocabulary;
    const std::vector<float> expected = recorded_logits(fixture);
    return row_errors(head_logits(model, fixture.tokens, device),
                      std::span(expected).first(expected.size() - kChain * width), width);
}

std::vector<std::string> drafters_of(const std::string& model, const std::string& choice) {
    LoadOptions options{.plan = {.devices = "cpu"}};
    options.set_draft(choice);
    return DescribedModel::open(model, options, {}).plan(options).drafting.drafters();
}

// A near-tie between two experts may go either way on a tuned backend, in a few rows.
TEST_P(EveryBackend, TheHeadsLogitsMatchTransformersFromEitherContainer) {
    for (const std::string& name : kHybrids) {
        const Fixture fixture(name);
        for (const auto& model : {fixture.describe(), describe(fixture.folder / "model.gguf")}) {
            const std::vector<double> errors = head_errors(*model, fixture, device());
            if (device().kind == Device::scalar)
                EXPECT_LT(worst(errors), kPreciseTolerance) << name;
            else
                EXPECT_LT(model->info().has_experts ? median(errors) : worst(errors), kTunedTolerance) << name;
        }
    }
}

// Allows only the given tokens, one for each draw.
class Dictation : public TokenMasks {
public:
    explicit Dictation(std::span<const int> tokens) : tokens_(tokens) {}
    void accept(int /*token*/) override {}
    void fill(std::span<const int> drafts, std::span<uint32_t> masks) noexcept override {
        const size_t words = masks.size() / (drafts.size() + 1);
        std::ranges::fill(masks, 0);
        for (size_t i = 0; i <= drafts.size(); ++i) masks[i * words + tokens_[i] / 32] = 1U << tokens_[i] % 32;
    }
    void check() const override {}

private:
    std::span<const int> tokens_;
};

// After a round with two right drafts and two wrong ones, whose last draw that counts is token kChainAfter - 1. Another
// sequence shares the step, and comes first. `expected_logits` are the last pass's.
void expect_guesses(const Model& model, const Device& device, std::span<const int> tokens,
                    const std::vector<int>& expected, std::span<const float> expected_logits) {
    Stepper stepper(plan_on(model, device, 2), {});
    const std::vector<int> pages = {2, 0}, others_pages = {1};
    const int start = kChainAfter - 4, ahead = static_cast<int>(expected.size());
    const auto run = [&](const std::vector<Feed>& feeds) {
        stepper.launch(feeds);
        stepper.collect();
    };
    run({{.tokens = tokens.first(start), .pages = pages, .outputs = 1}});
    const std::vector<int> fed = {tokens[start], tokens[start + 1], tokens[start + 2], tokens[start + 3] ^ 1, 5};
    Dictation dictation(tokens.subspan(start + 1));
    run({{.slot = 1, .tokens = tokens.last(2), .pages = others_pages, .outputs = 1, .ahead = ahead},
         {.start = start,
          .tokens = fed,
          .pages = pages,
          .outputs = 5,
          .steering = {.masks = &dictation},
          .drafts = 4,
          .ahead = ahead}});

    EXPECT_EQ(stepper.guesses(0), expected);
    std::vector<float> both(2 * expected_logits.size());
    stepper.program().read(stepper.drafting().head_logits, both);
    EXPECT_LT(worst_error(std::span(both).last(expected_logits.size()), expected_logits, stepper.vocabulary()),
              device.kind == Device::scalar ? kPreciseTolerance : kTunedTolerance);
}

// Qwen4's head drops blocks of keys in most rows, and a near-tie between two of those may go either way too.
TEST_P(EveryBackend, TheLogitsOfAHeadOverSeveralStreamsMatchTransformers) {
    const Fixture dense("qwen4"), sparse("qwen4_exp");
    for (const std::vector<double>& errors :
         {head_errors(*dense.describe(), dense, device()), head_errors(*sparse.describe(), sparse, device()),
          head_errors(*describe(sparse.folder / "model.gguf"), sparse, device())}) {
        if (device().kind == Device::scalar)
            EXPECT_LT(worst(errors), kPreciseTolerance);
        else
            EXPECT_LT(median(errors), kTunedTolerance);
    }
}

void expect_the_recorded_chain(const Fixture& fixture, const Device& device) {
    const std::unique_ptr<Model> model = fixture.describe();
    const int width = model->info().vocabulary;
    const std::vector<float> recorded = recorded_logits(fixture);
    std::vector<int> expected;
    for (auto row = recorded.end() - kChain * width; row != recorded.end(); row += width)
        expected.push_back(static_cast<int>(std::max_element(row, row + width) - row));
    expect_guesses(*model, device, fixture.tokens, expected, std::span(recorded).last(width));
}

TEST_P(EveryBackend, GuessesGoOnFromTheLastRightDraftAsTransformersChainsThem) {
    for (const char* name : {"qwen3_5", "qwen4"}) {
        SCOPED_TRACE(name);
        expect_the_recorded_chain(Fixture(name), device());
    }
}

// `files` are the drafter's, in either container.
void expect_the_packages_block(const Fixture& drafter, const std::filesystem::path& files, const char* model,
                               const Device& device) {
    const Json guesses = read_json(drafter.folder / "guesses.json");
    std::vector<int> expected;
    for (const Json& guess : guesses.array("guesses")) expected.push_back(static_cast<int>(guess.integer("a guess")));
    expect_guesses(*Fixture(model).describe({.draft_head = Checkpoint::open(files)}), device, drafter.tokens, expected,
                   drafter.logits);
}

TEST_P(EveryBackend, ABlocksGuessesAndLogitsMatchTheDflashPackage) {
    for (const auto& [name, model] : {std::pair{"dflash", "smollm3"},
                                      {"dflash2", "smollm3"},
                                      {"dflash_gemma4", "gemma4"},
                                      {"dflash_gpt_oss", "gpt_oss"}}) {
        SCOPED_TRACE(name);
        const Fixture drafter(text("../drafters/{}", name));
        const TempFolder folder;
        drafter.files().write(folder.path());
        expect_the_packages_block(drafter, folder.path(), model, device());
    }
}

// One of the drafters for smollm3, with the names and the keys that llama.cpp's converter gives it.
GgufFile as_gguf(const Fixture& drafter, const char* own_keys) {
    GgufFile file;
    file.metadata = Json::Object{{"general.architecture", "dflash"},
                                 {"tokenizer.ggml.tokens", Json::Array(101, "a")},
                                 {"tokenizer.ggml.mask_token_id", 100}};
    file.tensors = drafter.tensors;
    for (const auto& [from, to] : {std::pair{"layers.", "blk."},
                                   {"input_layernorm", "attn_norm"},
                                   {"post_attention_layernorm", "ffn_norm"},
                                   {"self_attn.o_proj", "attn_output"},
                                   {"self_attn.", "attn_"},
                                   {"mlp.", "ffn_"},
                                   {"_proj.", "."},
                                   {"attention_conv", "attn_conv"},
                                   {"mlp_conv", "ffn_conv"},
                                   {".base_kernel", "_base"},
                                   {".kernel_projection", "_proj"},
                                   {"candidate_selector.", "selector_"},
                                   {"_codebook", ".weight"},
                                   {"hidden_projection", "hidden"},
                                   {"hidden_norm", "enc.output_norm"}})
        file.rename(from, to);
    file.tensors["output_norm.weight"] = file.tensors.extract("norm.weight").mapped();
    const Json keys = Json::parse(text(R"({{"block_count": 2, "embedding_length": 42, "feed_forward_length": 50,
        "attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 16, "rope.freq_base": 300.0,
        "attention.layer_norm_rms_epsilon": 0.01, "attention.sliding_window": 8, "target_layers": [1, 3],
        "attention.sliding_window_pattern": [true, false], "rope.dimension_sections": [8, 0, 0, 0], {}}})",
                                       own_keys),
                                  "the keys");
    for (const auto& [key, value] : keys.object("the keys")) file.metadata.set("dflash." + key, value);
    return file;
}

TEST(Dflash, GivesTheSameFromGguf) {
    for (const auto& [name, keys] :
         {std::pair{"../drafters/dflash", R"("block_size": 16, "embedding_scale": 0.125)"},
          {"../drafters/dflash2", R"("block_size": 8, "embedding_scale": 0.5, "logit_scale": 0.25, "selector_rank": 40,
               "final_logit_softcapping": 3.0, "attention.causal": false, "conv_kernel_size": 2, "conv_group_size": 6,
               "selector_top_k": 4)"}}) {
        SCOPED_TRACE(name);
        const Fixture drafter(name);
        const TempFolder folder;
        GgufFile file = as_gguf(drafter, keys);
        const std::string path = folder.write("dflash-a.gguf", file.bytes());
        expect_the_packages_block(drafter, path, "smollm3", scalar_device(1));
        EXPECT_EQ(drafters_of(Fixture("smollm3").folder / "model.gguf", path).at(0), "dflash");
        EXPECT_TRUE(
            fails_with(Status::invalid_argument, {"dflash-a.gguf is a DFlash drafter"}, [&] { describe(path); }));

        file.metadata.set("tokenizer.ggml.tokens", Json::Array(202, "a"));
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"dflash-b.gguf", "202 tokens"}, [&] {
            Fixture("smollm3").describe({.draft_head = Checkpoint::open(folder.write("dflash-b.gguf", file.bytes()))});
        }));
    }
}

TEST(Dflash, IsToldFromASmallerModelAndRefusedForAnotherModel) {
    const TempFolder drafter, own, other;
    Fixture("../drafters/dflash2").files().write(drafter.path());
    Fixture("smollm3").files().write(own.path());
    Fixture("llama").files().write(other.path());
    EXPECT_EQ(drafters_of(own.path(), drafter.path()), (std::vector<std::string>{"dflash", "lookup"}));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {drafter.path().native(), "4 layers", "this one has 2 layers"},
                           [&] { drafters_of(other.path(), drafter.path()); }));
}

constexpr int kLargeVocabulary = kCommonTokens + 2000;

// Its rare tokens have the larger logits.
Fixture with_large_vocabulary() {
    Fixture fixture("qwen3_5");
    Json decoder = fixture.config["text_config"];
    decoder.set("vocab_size", kLargeVocabulary);
    fixture.config.set("text_config", decoder);
    FloatTensor& table = fixture.tensors.at("model.language_model.embed_tokens.weight");
    table = seeded_floats("a large vocabulary", 0, 1, {kLargeVocabulary, table.shape[1]});
    // Each row has 64 even levels, and every 16 columns have the outermost two. So a card's 6-bit copy is exact.
    for (size_t i = 0; i < table.values.size(); ++i) {
        const size_t row = i / table.shape[1];
        float level = std::clamp(std::round(16 * table.values[i]), -32.0F, 31.0F);
        if (i % 16 == row % 16) level = -32;
        if (i % 16 == (row + 1 + row / 16 % 15) % 16) level = 31;
        table.values[i] = level / (row < kCommonTokens ? 16 : 4);
    }
    return fixture;
}

TEST_P(TunedBackend, SequencesThatKeepToCommonTokensGetTheScalarBackendsGuesses) {
    const Fixture fixture = with_large_vocabulary();
    const std::unique_ptr<Model> model = fixture.describe();

    const auto guesses_on = [&](const Device& on) {
        Stepper stepper(plan_on(*model, on, 2), {});
        const std::vector<int> pages[] = {{0}, {1}};
        std::vector<std::vector<int>> all;
        for (const auto& [sequences, common] : {std::pair{1, false}, {1, true}, {2, true}}) {
            std::vector<Feed> feeds(sequences);
            for (int slot = 0; slot < sequences; ++slot)
                feeds[slot] = {.slot = slot,
                               .tokens = std::span(fixture.tokens).subspan(slot, 3),
                               .pages = pages[slot],
                               .outputs = 1,
                               .sampling = {.temperature = 1, .presence_penalty = 0.5F, .seed = 4},
                               .ahead = 2,
                               .follows = 7,
                               .guesses_common = common};
            for (const Feed& feed : feeds)
                stepper.program().write_history(feed.slot, std::vector<uint16_t>(kLargeVocabulary));
            stepper.launch(feeds);
            stepper.collect();
            for (const Feed& feed : feeds) all.push_back(stepper.guesses(feed.slot));
        }
        return all;
    };
    const std::vector<std::vector<int>> expected = guesses_on(scalar_device(1));
    EXPECT_GE(std::ranges::max(expected[0]), kCommonTokens);
    EXPECT_LT(std::ranges::max(expected[1]), kCommonTokens);
    EXPECT_EQ(guesses_on(device()), expected);
}

TEST(DraftHead, ACardCopiesTheShortHeadOnlyIntoMemoryThatIsLeft) {
    if (!KERF_HAS_CUDA) GTEST_SKIP() << "this build has no CUDA backend";
    const Fixture fixture = with_large_vocabulary();
    const std::unique_ptr<Model> model = fixture.describe();
    const auto plan_with = [&](uint64_t budget) {
        return make_plan(
            *model,
            {.devices = "sm_86", .memory = {budget}, .context = 128, .absent_cards = true, .draft = {.head = true}});
    };
    const auto copy_in = [](const Plan& plan) {
        for (const Placement& placed : plan.program->placements())
            if (placed.weight->rows() == kCommonTokens) return placed;
        return Placement{};
    };
    const Plan roomy = plan_with(1 << 30);
    const Placement copy = copy_in(roomy);
    ASSERT_TRUE(copy.weight);
    std::vector<float> expected = fixture.tensors.at("model.language_model.embed_tokens.weight").values;
    expected.resize(size_t{kCommonTokens} * copy.weight->cols());
    EXPECT_TRUE(dequantize(*copy.weight) == expected);

    const Plan tight = plan_with(roomy.memory() - 1);
    EXPECT_FALSE(copy_in(tight).weight);
    EXPECT_EQ(tight.memory(), roomy.memory() - copy.bytes);
}

TEST(DraftHead, OnlyALanguageWithRareTokensGetsTheWholeVocabulary) {
    constexpr int kVocabulary = 248320, kChinese = 109266, kEndOfTurn = 248046;
    std::vector<int> tokens(100, 264);
    std::fill_n(tokens.begin(), 30, kChinese);
    std::fill_n(tokens.end() - 10, 6, kEndOfTurn);
    EXPECT_TRUE(keeps_to_common_tokens(tokens, kVocabulary));
    tokens.insert(tokens.end(), 3, kChinese);
    EXPECT_FALSE(keeps_to_common_tokens(tokens, kVocabulary));
}

// Removes the head's tensors, and returns them as files of their own.
CheckpointFiles take_head(Fixture& fixture, const std::string& prefix = "") {
    CheckpointFiles head{fixture.config};
    for (const auto& [name, tensor] : fixture.tensors)
        if (name.starts_with("mtp.")) head.tensors[prefix + name] = stored(tensor);
    std::erase_if(fixture.tensors, [](const auto& entry) { return entry.first.starts_with("mtp."); });
    return head;
}

TEST(DraftHead, LoadsUnderTheModelsPrefixAndFromAFileThatTheIndexLeavesOut) {
    Fixture fixture("qwen3_5_moe");
    CheckpointFiles head = take_head(fixture, "model."), whole = fixture.files();
    const TempFolder folder, other;
    whole.write(folder.path());
    head.write(other.path());
    std::filesystem::copy(other.path() / "model.safetensors", folder.path() / "model_mtp.safetensors");
    EXPECT_LT(worst(head_errors(*describe(folder.path()), fixture)), kPreciseTolerance);
    whole.tensors.merge(head.tensors);
    EXPECT_LT(worst(head_errors(*whole.describe(), fixture)), kPreciseTolerance);
}

TEST(DraftHead, MayBeQuantized) {
    const Fixture fixture("qwen3_5");
    EXPECT_LT(median(head_errors(*fixture.describe({.quantize = Quantize::int8}), fixture)), kEightBitMedian);
}

// A model of one layer in floats, whose head is a copy of that layer with `pack`'s matrices; and the same unpacked.
std::array<CheckpointFiles, 2> head_packed_and_not(Packer pack, const Json& quantization) {
    constexpr int kWidth = 128;
    CheckpointBuilder builder(Json::parse(R"({"model_type": "qwen3_5_moe_text", "vocab_size": 40, "hidden_size": 128,
        "num_hidden_layers": 1, "full_attention_interval": 1, "num_attention_heads": 2, "num_key_value_heads": 1,
        "head_dim": 64, "linear_num_key_heads": 1, "num_experts": 3, "num_experts_per_tok": 2, "rms_norm_eps": 1e-6,
        "moe_intermediate_size": 128, "shared_expert_intermediate_size": 128, "max_position_embeddings": 128})",
                                          "the config"),
                              CheckpointBuilder::bf16);
    builder.attention(0);
    builder.experts(0);
    std::map<std::string, StoredTensor> head = {{"mtp.fc.weight", {.shape = {kWidth, 2L * kWidth}}}};
    for (const auto& [name, tensor] : builder.files.tensors)
        if (name.starts_with("model.layers.")) head["mtp" + name.substr(name.find('.'))] = tensor;
    for (const char* norm : {"mtp.norm.weight", "mtp.pre_fc_norm_hidden.weight", "mtp.pre_fc_norm_embedding.weight"})
        head[norm] = stored(seeded_floats(norm, 0, 0.5, {kWidth}));

    CheckpointFiles packed = builder.files, floats = builder.files;
    packed.config.set("quantization_config", quantization);
    for (const auto& [name, tensor] : head) {
        if (!name.ends_with("_proj.weight") && name != "mtp.fc.weight") {
            packed.tensors[name] = floats.tensors[name] = tensor;
            continue;
        }
        const std::string module = name.substr(0, name.rfind('.'));
        const PackedMatrix matrix = pack(module, static_cast<int>(tensor.shape[0]), static_cast<int>(tensor.shape[1]));
        for (const auto& [part, codes] : matrix.parts) packed.tensors[text("{}.{}", module, part)] = codes;
        floats.tensors[name] = stored(matrix.values, "F32");
    }
    return {packed, floats};
}

TEST(DraftHead, GivesTheLogitsOfItsWeightsInEachFormat) {
    const std::vector<int> tokens = {7, 39, 15, 0, 31, 7};
    for (const auto& [pack, quantization] : quantization_configs()) {
        SCOPED_TRACE(quantization.dump());
        const auto [packed, floats] = head_packed_and_not(pack, quantization);
        const std::unique_ptr<Model> model = packed.describe();
        ASSERT_EQ(model->info().no_draft_head, "");
        EXPECT_LT(worst_error(head_logits(*model, tokens, scalar_device(1)),
                              head_logits(*floats.describe(), tokens, scalar_device(1)), model->info().vocabulary),
                  kPreciseTolerance);
    }
}

// The fixture's GGUF, with one tensor's name changed so that it is not found.
std::string gguf_without(const std::string& fixture, const std::string& tensor) {
    std::string bytes = read_file(Fixture(fixture).folder / "model.gguf");
    bytes[bytes.find(tensor) + tensor.size() - 1] = '_';
    return bytes;
}

TEST(DraftHead, AGgufSidecarIsFoundOrNamedAndAnotherModelsIsRefused) {
    const Fixture fixture("qwen3_5");
    const TempFolder folder;
    const std::filesystem::path model = folder.write("model.gguf", gguf_without("qwen3_5", "nextn.eh_proj"));
    const auto plan_with = [&](const std::string& drafter) { return drafters_of(model, drafter); };
    const std::vector<std::string> both = {"mtp", "lookup"};
    const std::string head = gguf_without("qwen3_5", "blk.0.attn_norm");
    EXPECT_EQ(plan_with("auto"), std::vector<std::string>{"lookup"});
    EXPECT_EQ(plan_with(folder.write("head.gguf", head)), both);

    const std::string foreign = folder.write("mtp-a.gguf", gguf_without("qwen3_5_moe", "blk.0.attn_norm"));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"mtp-a.gguf", "a qwen3_5_moe model", "this is a qwen3_5 model"},
                           [&] { plan_with(foreign); }));
    folder.write("mtp-b.gguf", head);
    EXPECT_EQ(plan_with("auto"), both);
    EXPECT_LT(worst(head_errors(*describe(model), fixture)), kPreciseTolerance);
}

TEST(DraftHead, OneThatIsMissingOrMisshapenIsANoteUntilItIsDemanded) {
    Fixture lacking("qwen3_5"), misshapen("qwen3_5");
    take_head(lacking);
    misshapen.tensors.at("mtp.norm.weight") = seeded_floats("short", 0, 1, {7});
    for (const auto& [fixture, reason] : {std::pair{&lacking, "the files lack it"}, {&misshapen, "mtp.norm.weight"}}) {
        const std::unique_ptr<Model> model = fixture->describe();
        EXPECT_TRUE(mentions(join(model->info().notes, "\n"), {"no MTP head", reason}));
        EXPECT_TRUE(make_plan(*model, {.devices = "cpu", .draft = {.head = true, .optional = true}}).fits());
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"needs an MTP head", reason},
                               [&] { make_plan(*model, {.devices = "cpu", .draft = {.head = true}}); }));
    }
}

TEST(DraftHead, ByDefaultDraftsGiveWayToTheContext) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5").describe();
    const auto plan_with = [&](const DraftOptions& drafts, uint64_t budget = 1 << 30) {
        return make_plan(*model, {.devices = "cpu", .memory = {budget}, .threads = 1, .chunk = 64, .draft = drafts});
    };
    const DraftOptions usual{.lookup = true, .head = true, .optional = true};
    const uint64_t plain = plan_with({}).memory(), lookup = plan_with({.lookup = true}).memory();
    const uint64_t all = plan_with(usual).memory();
    EXPECT_EQ(plan_with(usual, all).drafting.drafters().size(), 2);

    const Plan headless = plan_with(usual, all - 1);
    EXPECT_EQ(headless.memory(), lookup);
    ASSERT_EQ(headless.warnings.size(), 1);
    EXPECT_EQ(headless.warnings[0].kind, Advice::Kind::unused_draft_head);
    EXPECT_EQ(plan_with(usual, lookup - 1).memory(), plain);

    const Plan refused = plan_with({.head = true}, lookup);
    ASSERT_FALSE(refused.fits());
    EXPECT_EQ(std::ranges::count(refused.refusal->remedies, Remedy{Setting::draft, "lookup"}), 1);
}

}  // namespace
}  // namespace kerf::test
