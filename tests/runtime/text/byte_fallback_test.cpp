// The expected ids come from `tokenizers`, through tests/tools/make_gemma_fixtures.py.
#include <algorithm>

#include "tests/runtime/text/gemma_support.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

using Ids = std::vector<int>;

std::string decode(const Tokenizer& tokenizer, const Ids& ids) {
    std::string bytes;
    for (const int id : ids) bytes += tokenizer.bytes(id);
    return bytes;
}

Ids prefix_of(const Tokenizer& tokenizer) { return {tokenizer.prefix().begin(), tokenizer.prefix().end()}; }

Tokenizer with_setting(const std::string& key, const std::string& value) {
    Json document = gemma_fixture("tokenizer.json");
    document.set(key, Json::parse(value, key));
    return Tokenizer::from_folder(TempFolder().write("tokenizer.json", document.dump()).parent_path(), "");
}

class ByteFallback : public ::testing::TestWithParam<std::string> {
protected:
    Tokenizer tokenizer_ = GetParam() == "gguf" ? Tokenizer::from_gguf(gemma_gguf_metadata()) : gemma_tokenizer();
};

INSTANTIATE_TEST_SUITE_P(, ByteFallback, ::testing::Values("json", "gguf"), [](const auto& run) { return run.param; });

TEST_P(ByteFallback, GivesTheIdsAndTheTextOfTokenizers) {
    const Json recorded = gemma_fixture("texts.json");
    for (size_t i = 0; i < recorded["texts"].array("").size(); ++i) {
        const std::string& string = recorded["texts"].array("")[i].string("");
        const Ids ids = tokenizer_.encode(string);
        EXPECT_EQ(Json(Json::Array(ids.begin(), ids.end())).dump(), recorded["ids"].array("")[i].dump()) << string;
        EXPECT_EQ(decode(tokenizer_, ids), recorded["decoded"].array("")[i].string(""));
    }
}

TEST_P(ByteFallback, FindsATokenByItsBytes) {
    for (const char* bytes : {"a", " ", "  ", "\n", "\xF0", "<turn|>"})
        EXPECT_EQ(tokenizer_.bytes(tokenizer_.find(bytes).value_or(-1)), bytes);
    EXPECT_EQ(tokenizer_.find("a"), tokenizer_.encode("a").at(0));
    for (const char* spelling : {"", "\u2581", "<0x41>"}) EXPECT_EQ(tokenizer_.find(spelling), std::nullopt);
}

// The fixture has a merge that leads to <turn|>.
TEST_P(ByteFallback, MakesNoSpecialTokenOfLiteralText) {
    ASSERT_EQ(tokenizer_.added_tokens().size(), 17);
    for (const AddedToken& token : tokenizer_.added_tokens()) {
        const Tokenizer::Piece pieces[] = {{"a b "}, {token.spelling, true}, {" " + token.spelling}};
        const Ids ids = tokenizer_.encode(pieces);
        EXPECT_EQ(std::ranges::count(ids, token.id), 1) << token.spelling;
        EXPECT_EQ(decode(tokenizer_, ids), "a b " + token.spelling + " " + token.spelling);
    }
}

TEST_P(ByteFallback, EncodesAMegabyteOfOneThing) {
    for (const std::string_view unit : {"a", " ", "\n", "\U0010ffff", "<"}) {
        std::string string;
        while (string.size() < 1 << 20) string += unit;
        EXPECT_TRUE(decode(tokenizer_, tokenizer_.encode(string)) == string) << unit;
    }
}

TEST(GemmaTokenizer, BeginsARawPromptWithOneBosWhateverItsFileSays) {
    EXPECT_EQ(prefix_of(gemma_tokenizer()), Ids{2});
    EXPECT_EQ(prefix_of(with_setting("post_processor", R"({"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<bos>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<bos>": {"ids": [2]}}})")),
              Ids{2});
    for (const bool adds : {false, true}) {
        Json metadata = gemma_gguf_metadata();
        metadata.set("tokenizer.ggml.add_bos_token", adds);
        EXPECT_EQ(prefix_of(Tokenizer::from_gguf(metadata)), Ids{2});
    }
}

TEST(GemmaTokenizer, OtherHeirsOfSentencePieceAreRefusedByName) {
    const auto refused = [](const char* key, const char* value, std::string_view word) {
        return fails_with(Status::unsupported, {"tokenizer.json", word}, [&] { with_setting(key, value); });
    };
    EXPECT_TRUE(refused("normalizer", R"({"type": "Prepend", "prepend": "\u2581"})", "Prepend"));
    EXPECT_TRUE(refused("normalizer", R"({"type": "Replace", "pattern": {"String": " "}, "content": "_"})", "Replace"));
    EXPECT_TRUE(refused("normalizer", R"({"type": "Sequence", "normalizers": [
        {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}, {"type": "NFKC"}]})",
                        "NFKC"));
    EXPECT_TRUE(refused("pre_tokenizer", R"({"type": "Metaspace"})", "Metaspace"));
    EXPECT_TRUE(refused("pre_tokenizer", R"({"type": "ByteLevel"})", "byte_fallback"));
    EXPECT_TRUE(refused("decoder", R"({"type": "Strip"})", "Strip"));
    EXPECT_TRUE(refused("model", R"({"byte_fallback": true, "vocab": {"<0x00>": 0}, "merges": []})", "<0x01>"));
    Json metadata = gemma_gguf_metadata();
    metadata.set("tokenizer.ggml.add_space_prefix", true);
    EXPECT_TRUE(fails_with(Status::unsupported, {"add_space_prefix"}, [&] { Tokenizer::from_gguf(metadata); }));
}

}  // namespace
}  // namespace kerf::test
