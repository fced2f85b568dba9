// The expected ids come from `tokenizers`, through tests/tools/make_tokenizer_fixtures.py.
#include "runtime/text/tokenizer.h"

#include <pthread.h>

#include <map>
#include <thread>

#include "base/json.h"
#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf {
namespace {

using Ids = std::vector<int>;
using Pieces = std::vector<Tokenizer::Piece>;
using test::fails_with;

constexpr const char* kFamilies[] = {"qwen2", "qwen35", "llama-bpe", "gpt-4o", "smollm", "gpt-2"};

Json fixture(const std::string& name) { return test::read_json("tests/data/tokenizer/" + name); }

Tokenizer load(std::string_view document) {
    return Tokenizer::from_folder(test::TempFolder().write("tokenizer.json", document).parent_path(), "");
}

// The fixture's tokenizer with some of its settings, or its model's, replaced.
Tokenizer changed(const Json& changes) {
    Json document = fixture("tokenizer.json"), model = document["model"];
    for (const auto& [key, value] : changes.object("changes")) document.set(key, value);
    if (changes["model"].is_object())
        for (const auto& [key, value] : changes["model"].object("model")) model.set(key, value);
    document.set("model", model);
    return load(document.dump());
}

Tokenizer variant(std::string_view name) { return changed(fixture("variants.json")[name]["changes"]); }

// The fixture as a converter would store it, with two tokens of padding.
Json gguf_metadata(const std::string& pre) {
    const Json document = fixture("tokenizer.json");
    Json::Array tokens(document["model"]["vocab"].object("").size()), types(tokens.size(), 1), merges;
    for (const auto& [spelling, id] : document["model"]["vocab"].object("")) tokens.at(id.integer("")) = spelling;
    for (const Json& token : document["added_tokens"].array("")) {
        tokens.push_back(token["content"]);
        types.emplace_back(token["special"].boolean("") ? 3 : 4);
    }
    for (const int type : {4, 5}) {
        tokens.emplace_back(text("[PAD{}]", tokens.size()));
        types.emplace_back(type);
    }
    for (const Json& pair : document["model"]["merges"].array(""))
        merges.emplace_back(pair.array("")[0].string("") + " " + pair.array("")[1].string(""));
    return Json::Object{{"tokenizer.ggml.model", "gpt2"},
                        {"tokenizer.ggml.pre", pre},
                        {"tokenizer.ggml.tokens", tokens},
                        {"tokenizer.ggml.token_type", types},
                        {"tokenizer.ggml.merges", merges},
                        {"tokenizer.ggml.bos_token_id", document["added_tokens"].array("")[0]["id"]}};
}

std::vector<std::string> texts() {
    const Json document = fixture("texts.json");
    std::vector<std::string> strings;
    for (const Json& string : document["texts"].array("")) strings.push_back(string.string(""));
    return strings;
}

Ids ids_of(const Json& list) {
    Ids ids;
    for (const Json& id : list.array("ids")) ids.push_back(static_cast<int>(id.integer("an id")));
    return ids;
}

void expect_ids(const Tokenizer& tokenizer, const Json& expected, bool literal = false) {
    const std::vector<std::string> all = texts();
    for (size_t i = 0; i < all.size(); ++i)
        EXPECT_EQ(tokenizer.encode(Pieces{{all[i], literal}}), ids_of(expected.array("ids").at(i))) << all[i];
}

void expect_variant(const Tokenizer& tokenizer, const Json& recorded) {
    expect_ids(tokenizer, recorded["ids"]);
    EXPECT_EQ(Ids(tokenizer.prefix().begin(), tokenizer.prefix().end()), ids_of(recorded["prefix"]));
}

std::string decode(const Tokenizer& tokenizer, const Ids& ids) {
    std::string bytes;
    for (const int id : ids) bytes += tokenizer.bytes(id);
    return bytes;
}

std::string added_among(const Tokenizer& tokenizer, const Pieces& pieces) {
    std::string found;
    for (const int id : tokenizer.encode(pieces))
        for (const AddedToken& token : tokenizer.added_tokens())
            if (token.id == id) found += token.spelling;
    return found;
}

TEST(Tokenizer, GivesTheIdsOfTokenizersUnderEverySetting) {
    const Json variants = fixture("variants.json");
    for (const auto& [name, recorded] : variants.object("variants")) {
        SCOPED_TRACE(name);
        expect_variant(changed(recorded["changes"]), recorded);
    }
}

TEST(Tokenizer, GivesTheSameIdsFromGguf) {
    const Json variants = fixture("variants.json");
    for (const char* pre : kFamilies) {
        SCOPED_TRACE(pre);
        expect_variant(Tokenizer::from_gguf(gguf_metadata(pre)), variants[pre]);
    }
    Json without_bos = variants["llama-bpe"];
    without_bos.set("prefix", Json::Array());
    expect_variant(Tokenizer::from_gguf(gguf_metadata("smaug-bpe")), without_bos);
}

TEST(Tokenizer, AGgufsArchitectureMendsThePreTokenizerThatItNames) {
    for (const auto& [architecture, stated, meant] :
         {std::tuple{"gptoss", "default", "gpt-4o"}, {"qwen35moe", "qwen2", "qwen35"}, {"qwen3", "default", "qwen2"}}) {
        Json metadata = gguf_metadata(stated);
        metadata.set("general.architecture", architecture);
        expect_variant(Tokenizer::from_gguf(metadata), fixture("variants.json")[meant]);
    }
}

// The fixture with Qwen2's settings, beside these other files.
Tokenizer in_folder(const char* model_type, const std::map<std::string, std::string>& files) {
    Json document = fixture("tokenizer.json");
    const Json variants = fixture("variants.json");
    for (const auto& [key, value] : variants["qwen2"]["changes"].object("changes")) document.set(key, value);
    const test::TempFolder folder;
    folder.write("tokenizer.json", document.dump());
    for (const auto& [name, content] : files) folder.write(name, content);
    return Tokenizer::from_folder(folder.path(), model_type);
}

TEST(Tokenizer, AQwen35ThatWasSavedWithQwen2sPatternGetsItsOwn) {
    const Json variants = fixture("variants.json");
    for (const char* type : {"qwen3_5", "qwen3_5_moe_text"}) expect_variant(in_folder(type, {}), variants["qwen35"]);
    expect_variant(in_folder("qwen3", {}), variants["qwen2"]);
}

TEST(Tokenizer, TakesTheTokensThatOnlyTheFilesBesideItAdd) {
    const Tokenizer listed = in_folder("qwen3", {{"tokenizer_config.json", R"({"pad_token": {"content": "z"},
        "eos_token": "<nowhere>", "added_tokens_decoder": {"936": {"content": "<b>", "special": true, "lstrip": true},
        "935": {"content": "<a>", "special": false}, "932": {"content": "<|im_end|>", "special": true}}})"}});
    EXPECT_EQ(listed.encode("<a> <b><|im_end|>"), (Ids{935, 936, 932}));
    EXPECT_EQ(listed.size(), 937);
    EXPECT_TRUE(listed.is_special(936) && !listed.is_special(935) && listed.is_special(listed.find("z").value()));
    EXPECT_EQ(in_folder("qwen3", {{"added_tokens.json", R"({"<b>": 936, "<a>": 935})"}}).encode("<a><b>"),
              (Ids{935, 936}));
    EXPECT_TRUE(fails_with(Status::unsupported, {"split_special_tokens"}, [] {
        in_folder("qwen3", {{"tokenizer_config.json", R"({"split_special_tokens": true})"}});
    }));
}

TEST(Tokenizer, GivesTheIdsOfSmolLM2) {
    const std::optional<std::filesystem::path> folder = test::real_model();
    if (!folder) GTEST_SKIP() << "KERF_TEST_MODEL is not set";
    const Tokenizer tokenizer = Tokenizer::from_folder(folder.value_or(""), "llama");
    expect_ids(tokenizer, fixture("texts.json")["smollm2"]);
    EXPECT_EQ(tokenizer.size(), 49152);
    EXPECT_EQ(tokenizer.find("<|im_end|>"), 2);
}

TEST(Tokenizer, TheBytesOfTheTokensAreTheText) {
    const Tokenizer tokenizer = variant("gpt-4o");
    for (const std::string& string : texts()) EXPECT_EQ(decode(tokenizer, tokenizer.encode(string)), string);
}

TEST(Tokenizer, DescribesItsTokens) {
    const Tokenizer tokenizer = Tokenizer::from_gguf(gguf_metadata("qwen2"));
    ASSERT_EQ(tokenizer.added_tokens().size(), 5);
    const int end = tokenizer.added_tokens()[2].id, think = tokenizer.added_tokens()[3].id;
    EXPECT_EQ(tokenizer.find("<|im_end|>"), end);
    EXPECT_TRUE(tokenizer.is_special(end));
    EXPECT_EQ(tokenizer.bytes(think), "<think>");
    EXPECT_FALSE(tokenizer.is_special(think));
    EXPECT_EQ(tokenizer.find(" narrow"), fixture("tokenizer.json")["model"]["vocab"]["Ġnarrow"].integer(""));
    EXPECT_EQ(tokenizer.find("no such token"), std::nullopt);
    EXPECT_EQ(tokenizer.find(""), std::nullopt);
    EXPECT_EQ(tokenizer.size(), think + 4);
    for (const int id : {-1, think + 2, think + 3, think + 4}) {
        EXPECT_EQ(tokenizer.bytes(id), "");
        EXPECT_FALSE(tokenizer.is_special(id));
    }
}

TEST(Tokenizer, GgufMayOverrideWhetherABosIsAdded) {
    for (const bool adds : {false, true}) {
        Json metadata = gguf_metadata(adds ? "qwen2" : "llama3");
        metadata.set("tokenizer.ggml.add_bos_token", adds);
        EXPECT_EQ(Tokenizer::from_gguf(metadata).prefix().size(), adds ? 1 : 0);
    }
}

TEST(Tokenizer, ServesSeveralThreadsAtOnce) {
    const Tokenizer tokenizer = variant("qwen35");
    const Json expected = fixture("variants.json")["qwen35"]["ids"];
    const auto check = [&] { expect_ids(tokenizer, expected); };
    const std::jthread threads[] = {std::jthread(check), std::jthread(check), std::jthread(check)};
}

TEST(Pieces, InLiteralTextSpecialTokensAreOrdinaryText) {
    expect_ids(variant("gpt-2"), fixture("texts.json")["literal"], /*literal=*/true);
}

TEST(Pieces, TheirBoundariesLeaveNoTrace) {
    const Tokenizer tokenizer = variant("qwen2");
    const std::string whole = "<|im_start|>It's cafe\u0301 <think>  1234\n\n<|im_end|>";
    for (size_t cut = 12; cut <= whole.size() - 10; ++cut)
        EXPECT_EQ(tokenizer.encode(Pieces{
                      {whole.substr(0, cut)}, {whole.substr(cut, whole.size() - 10 - cut), true}, {"<|im_end|>"}}),
                  tokenizer.encode(whole));
}

TEST(Pieces, OneLiteralByteKeepsASpecialTokenFromMatching) {
    // In the second, the token is looked for after normalization, which moves it.
    for (const char* name : {"qwen2", "token flags"}) {
        const Tokenizer tokenizer = variant(name);
        const std::string before = "e\u0301e\u0301e\u0301", token = "<|im_end|>";
        EXPECT_EQ(added_among(tokenizer, {{before, true}, {token}, {"e\u0301", true}}), token);
        for (size_t at = 0; at < token.size(); ++at) {
            const Pieces pieces{{before + token.substr(0, at)}, {token.substr(at, 1), true}, {token.substr(at + 1)}};
            EXPECT_EQ(added_among(tokenizer, pieces), "") << name << " " << at;
            EXPECT_EQ(decode(tokenizer, tokenizer.encode(pieces)), "ééé" + token);
        }
    }
}

TEST(Pieces, NormalizationCannotForgeASpecialToken) {
    const Tokenizer tokenizer = changed(Json::parse(
        R"({"normalizer": {"type": "NFKC"}, "added_tokens": [{"content": "<end>", "special": true, "normalized": true}]})",
        "changes"));
    EXPECT_EQ(added_among(tokenizer, {{"＜end＞", false}}), "<end>");
    EXPECT_EQ(added_among(tokenizer, {{"＜end＞", true}}), "");
}

TEST(Tokenizer, EncodesAMegabyteOfOneThingOnASmallStack) {
    const auto run = [](void*) -> void* {
        for (const char* name : {"qwen35", "gpt-4o"}) {
            const Tokenizer tokenizer = variant(name);
            // The last has its marks out of order, which a careless normalizer sorts in quadratic time.
            for (const std::string_view unit : {"a", "A", " ", " \n", "锯", "\u0301\u0323"}) {
                std::string string;
                while (string.size() < 1 << 20) string += unit;
                EXPECT_EQ(decode(tokenizer, tokenizer.encode(string)).size(), string.size()) << name << " " << unit;
            }
        }
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    ASSERT_EQ(pthread_attr_setstacksize(&attributes, 256 << 10), 0);
    pthread_t thread;
    ASSERT_EQ(pthread_create(&thread, &attributes, run, nullptr), 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
}

TEST(TokenizerErrors, TextThatIsNotUtf8IsRefusedWithItsOffset) {
    const Tokenizer tokenizer = variant("gpt-2");
    for (const char* bad : {"caf\xE9 noir", "abc\xED\xA0\x80", "abc\xF0\x9F"})
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"UTF-8", "offset 3"}, [&] { tokenizer.encode(bad); }));
}

Json split_on(const std::string& pattern) {
    const Json split =
        Json::Object{{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", Json::Object{{"Regex", pattern}}}};
    const Json steps = Json::Array{split, Json::Object{{"type", "ByteLevel"}, {"add_prefix_space", false}}};
    return Json::Object{{"pre_tokenizer", Json::Object{{"type", "Sequence"}, {"pretokenizers", steps}}}};
}

void expect_refusals(Status status, std::initializer_list<std::pair<const char*, const char*>> changes_and_words) {
    for (const auto& entry : changes_and_words)
        EXPECT_TRUE(fails_with(status, {"tokenizer.json", entry.second}, [&] {
            changed(Json::parse(entry.first, ""));
        })) << entry.first;
}

TEST(TokenizerErrors, WhatIsNotSupportedIsRefusedByName) {
    expect_refusals(Status::unsupported, {{R"({"model": {"type": "Unigram", "vocab": [["a", -1.5]]}})", "Unigram"},
                                          {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
                                          {R"({"model": {"dropout": 0.1}})", "dropout"},
                                          {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
                                          {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase"},
                                          {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"},
                                          {R"({"pre_tokenizer": null})", "no ByteLevel"},
                                          {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
                                          {R"({"decoder": {"type": "\u001b[2J"}})", R"("\x1b[2J")"}});
}

TEST(TokenizerErrors, PatternsThatTheEnginesReadDifferentlyAreRefused) {
    for (const char* pattern : {R"(\p{Han})", R"([a-z&&[^b]])", R"(\h)", "(?m:.)", "a{1,2}+", R"([^\S])", R"(\p)"})
        EXPECT_TRUE(fails_with(Status::unsupported, {pattern}, [&] { changed(split_on(pattern)); }));
    for (const char* pattern : {"(a", "[a", "a\\"})
        EXPECT_TRUE(fails_with(Status::bad_file, {pattern}, [&] { changed(split_on(pattern)); }));
}

TEST(TokenizerErrors, APatternThatBacktracksWithoutEndIsStopped) {
    const Tokenizer tokenizer = changed(split_on("(a|aa)+$"));
    EXPECT_TRUE(fails_with(Status::unsupported, {"too costly"}, [&] { tokenizer.encode(std::string(99, 'a') + "!"); }));
}

TEST(TokenizerErrors, SoIsOneThatIsCheapInEachSearchButNotInAll) {
    for (const char* pattern : {"[a-z]+!|.", "(?:.|.){12}(?!)|."}) {
        const Tokenizer tokenizer = changed(split_on(pattern));
        EXPECT_TRUE(fails_with(Status::unsupported, {"too costly"}, [&] { tokenizer.encode(std::string(5000, 'a')); }));
    }
}

TEST(Tokenizer, APatternMayOutgrowTheStackOfTheJit) {
    const Tokenizer tokenizer = changed(split_on("(?:a|bc)+"));
    const std::string string(50'000, 'a');
    EXPECT_EQ(decode(tokenizer, tokenizer.encode(string)), string);
}

TEST(TokenizerErrors, ContradictionsAreNamed) {
    expect_refusals(Status::bad_file, {{R"({"model": {"vocab": {"a": 0, "b": 0}}})", "two tokens have the id 0"},
                                       {R"({"model": {"vocab": {"a": 4000000000}}})", "4000000000"},
                                       {R"({"model": {"vocab": {"a": -1}}})", "-1"},
                                       {R"({"model": {"vocab": {"a": {"b": 1}}}})", "whole numbers"},
                                       {R"({"model": {"vocab": null}})", "model.vocab"},
                                       {R"({"model": {"merges": ["a nothing"]}})", "nothing"},
                                       {R"({"model": {"merges": ["a b c"]}})", "a b c"},
                                       {R"({"model": {"merges": [["a"]]}})", "1 parts"},
                                       {R"({"model": {"merges": [[["a"]]]}})", "pairs of strings"}});
}

TEST(TokenizerErrors, DamagedFilesAreNamed) {
    const std::string whole = fixture("tokenizer.json").dump();
    for (size_t size = 0; size < whole.size(); size += 499)
        EXPECT_TRUE(
            fails_with(Status::bad_file, {"tokenizer.json", "not valid"}, [&] { load(whole.substr(0, size)); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"nests deeper"}, [] { load(std::string(1 << 20, '[') + '}'); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"git lfs pull"}, [] { load("version https://git-lfs.github.com/"); }));
    EXPECT_TRUE(fails_with(Status::not_found, {"absent/tokenizer.json"}, [] { Tokenizer::from_folder("absent", ""); }));
    EXPECT_NO_THROW(load("\xEF\xBB\xBF" + whole + "\r\n"));
}

TEST(TokenizerErrors, GgufFaultsAreNamed) {
    const auto refused = [](const std::string& key, const Json& value, Status status, std::string_view word) {
        Json metadata = gguf_metadata("llama-bpe");
        metadata.set("tokenizer.ggml." + key, value);
        return fails_with(status, {"GGUF", word}, [&] { Tokenizer::from_gguf(metadata); });
    };
    EXPECT_TRUE(refused("pre", "deepseek-v3", Status::unsupported, "deepseek-v3"));
    EXPECT_TRUE(refused("pre", nullptr, Status::unsupported, "tokenizer.ggml.pre"));
    EXPECT_TRUE(refused("model", "llama", Status::unsupported, "llama"));
    EXPECT_TRUE(refused("token_type", Json::Array{1}, Status::bad_file, "1 token types"));
    EXPECT_TRUE(refused("bos_token_id", 99999, Status::bad_file, "99999"));
}

}  // namespace
}  // namespace kerf
