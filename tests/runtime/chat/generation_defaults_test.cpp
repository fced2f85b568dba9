#include "runtime/chat/generation_defaults.h"

#include "tests/runtime/chat/chat_support.h"
#include "tests/support/mentions.h"

namespace kerf {
namespace {

class Defaults : public ::testing::Test {
protected:
    GenerationDefaults with_generation_config(const std::string& content) const {
        folder_.write("generation_config.json", content);
        return GenerationDefaults::from_folder(folder_.path(), tokenizer_);
    }

    static constexpr int kImEnd = test::kFirstAddedId, kCall = kImEnd + 2, kOwnEnd = kImEnd + 3;
    Tokenizer tokenizer_ = test::tokenizer_with({"<|im_end|>", "<|end|>", "<|call|>", "<over>"});
    test::TempFolder folder_;
};

TEST_F(Defaults, WithoutFilesAreTheKnownStopTokensAlone) {
    const GenerationDefaults got = GenerationDefaults::from_folder(folder_.path(), tokenizer_);
    EXPECT_EQ(got.stop_tokens, (std::vector{kImEnd, kCall}));
    EXPECT_FALSE(got.temperature || got.top_k || got.top_p || got.min_p || got.repeat_penalty || got.presence_penalty);
}

TEST_F(Defaults, StopOnTheUnionOfWhatEveryFileNames) {
    folder_.write("config.json", R"({"eos_token_id": 7, "text_config": {"eos_token_id": [5, -1]}})");
    folder_.write("tokenizer_config.json", R"({"eos_token": {"content": "<over>"}})");
    EXPECT_EQ(with_generation_config(R"({"eos_token_id": [9, 7]})").stop_tokens,
              (std::vector{5, 7, 9, kImEnd, kCall, kOwnEnd}));
}

TEST_F(Defaults, SampleIfTheFileAsksToOrStatesATemperature) {
    const GenerationDefaults got = with_generation_config(
        R"({"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.1})");
    EXPECT_EQ(got.temperature, 0.6F);
    EXPECT_EQ(got.top_k, 20);
    EXPECT_EQ(got.top_p, 0.95F);
    EXPECT_EQ(got.repeat_penalty, 1.1F);
    EXPECT_FALSE(got.min_p);
    EXPECT_EQ(with_generation_config(R"({"do_sample": true})").temperature, 1.0F);
    EXPECT_EQ(with_generation_config(R"({"do_sample": false, "temperature": 0.6})").temperature, 0.0F);
    EXPECT_EQ(with_generation_config(R"({"temperature": 0.6})").temperature, 0.6F);
    EXPECT_EQ(with_generation_config("{}").temperature, 0.0F);
}

TEST_F(Defaults, SuppressListedTokensAndBadWordsOfOneTokenButNoEndToken) {
    const GenerationDefaults got = with_generation_config(
        R"({"eos_token_id": 4, "suppress_tokens": [9, 3, 999999], "bad_words_ids": [[5], [4], [3], [6, 7]]})");
    EXPECT_EQ(got.suppressed_tokens, (std::vector{3, 5, 9}));
    EXPECT_TRUE(test::mentions(join(got.warnings, "\n"), {"bad_words_ids", "1 of several tokens"}));
    EXPECT_EQ(GenerationDefaults::from_gguf(test::json("{'tokenizer.ggml.suppress_tokens': [8, 2]}"), tokenizer_)
                  .suppressed_tokens,
              (std::vector{2, 8}));
}

TEST_F(Defaults, WarnOfASettingThatIsNotAppliedUnlessItIsOff) {
    EXPECT_TRUE(
        with_generation_config(R"({"num_beams": 1, "typical_p": 1.0, "sequence_bias": null})").warnings.empty());
    EXPECT_TRUE(test::mentions(join(with_generation_config(R"({"no_repeat_ngram_size": 3})").warnings, "\n"),
                               {"generation_config.json: no_repeat_ngram_size is not applied"}));
}

TEST_F(Defaults, OnlyAGgufsRepeatPenaltyHasAWindow) {
    const auto with_window = [&](const char* window) {
        return GenerationDefaults::from_gguf(
            test::json(
                text("{{'general.sampling.penalty_repeat': 1.5, 'general.sampling.penalty_last_n': {}}}", window)),
            tokenizer_);
    };
    EXPECT_EQ(with_window("null").repeat_window, 64);
    EXPECT_EQ(with_window("8").repeat_window, 8);
    EXPECT_EQ(with_window("-1").repeat_window, 0);
    EXPECT_FALSE(with_window("0").repeat_penalty);
    EXPECT_EQ(with_generation_config(R"({"repetition_penalty": 1.5})").repeat_window, 0);
}

TEST_F(Defaults, RefuseNonsenseByName) {
    EXPECT_TRUE(test::fails_with(Status::bad_file, {"generation_config.json: top_p"},
                                 [&] { with_generation_config(R"({"top_p": 2})"); }));
    EXPECT_TRUE(test::fails_with(Status::bad_file, {"eos_token_id"},
                                 [&] { with_generation_config(R"({"eos_token_id": "x"})"); }));
}

TEST_F(Defaults, ComeFromGgufMetadata) {
    const GenerationDefaults got = GenerationDefaults::from_gguf(
        test::json(
            "{'tokenizer.ggml.eos_token_id': 3, 'tokenizer.ggml.eot_token_id': 4, 'general.sampling.temp': 0.5, "
            "'general.sampling.top_k': -1, 'general.sampling.min_p': 0.25, 'general.sampling.penalty_repeat': 1.5}"),
        tokenizer_);
    EXPECT_EQ(got.stop_tokens, (std::vector{3, 4, kImEnd, kCall}));
    EXPECT_EQ(got.temperature, 0.5F);
    EXPECT_EQ(got.top_k, 0);
    EXPECT_EQ(got.min_p, 0.25F);
    EXPECT_EQ(got.repeat_penalty, 1.5F);
    EXPECT_FALSE(got.top_p);
}

}  // namespace
}  // namespace kerf
