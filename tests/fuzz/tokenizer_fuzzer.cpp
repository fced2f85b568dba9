// A tokenizer.json, or a GGUF's metadata as JSON. The tokenizer then encodes the input's own beginning, and a sample.
#include "quant/checkpoint.h"
#include "runtime/text/text_stream.h"
#include "runtime/text/tokenizer.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf::fuzz {
namespace {

// Only the first merges, which leaves the mutations more time for the settings.
Json with_few_merges(Json tokenizer) {
    constexpr int64_t kMerges = 24, kBytes = 256;
    Json model = tokenizer["model"];
    Json::Array merges = model["merges"].array("merges");
    Json::Object vocabulary = model["vocab"].object("vocab");
    merges.resize(kMerges);
    std::erase_if(vocabulary, [](const auto& token) { return token.second.integer("an id") >= kBytes + kMerges; });
    model.set("merges", merges);
    model.set("vocab", vocabulary);
    tokenizer.set("model", model);
    return tokenizer;
}

Tokenizer tokenizer_of(std::string_view input) {
    static const test::TempFolder folder;
    if (input.find("tokenizer.ggml.") != std::string_view::npos)
        return Tokenizer::from_gguf(Json::parse(input, "the metadata"));
    return Tokenizer::from_folder(folder.write("tokenizer.json", input).parent_path(), "");
}

}  // namespace

std::vector<std::string> seeds() {
    std::vector<std::string> inputs{test::read_json("tests/data/gemma/tokenizer.json").dump(),
                                    Checkpoint::open("tests/data/gemma/model.gguf")->config().dump()};
    const Json whole = test::read_json("tests/data/tokenizer/tokenizer.json"), base = with_few_merges(whole);
    const Json variants = test::read_json("tests/data/tokenizer/variants.json");
    for (const auto& [name, variant] : variants.object("variants")) {
        Json changed = variant["changes"]["post_processor"].is_null() ? base : whole;  // which names ids
        for (const auto& [key, value] : variant["changes"].object(name))
            if (key != "model") changed.set(key, value);
        inputs.push_back(changed.dump());
    }

    Json::Array tokens, merges;
    for (const auto& token : base["model"]["vocab"].object("vocab")) tokens.emplace_back(token.first);
    for (const Json& merge : base["model"]["merges"].array("merges"))
        merges.emplace_back(merge.array("a merge")[0].string("left") + " " + merge.array("")[1].string("right"));
    Json::Array types(tokens.size(), 1);
    tokens.emplace_back("<|im_end|>");
    types.emplace_back(3);
    for (const char* family : {"qwen35", "gpt-4o", "smollm"})
        inputs.push_back(Json(Json::Object{{"tokenizer.ggml.model", "gpt2"},
                                           {"tokenizer.ggml.pre", family},
                                           {"tokenizer.ggml.add_bos_token", true},
                                           {"tokenizer.ggml.bos_token_id", 0},
                                           {"tokenizer.ggml.tokens", tokens},
                                           {"tokenizer.ggml.token_type", types},
                                           {"tokenizer.ggml.merges", merges}})
                             .dump());
    return inputs;
}

void parse(std::string_view input) {
    const Tokenizer tokenizer = tokenizer_of(input);
    std::vector<Tokenizer::Piece> pieces{{"It's 2112 wide,\r\n  e\u0301 \u952f \U0001FA9A\u00a0\ufb01"},
                                         {TextStream().push(input.substr(0, 600)), true}};
    for (const AddedToken& token : tokenizer.added_tokens()) {
        pieces.push_back({token.spelling + " a", token.id % 2 == 0});
        KERF_ASSERT(tokenizer.find(token.spelling).has_value());
    }
    for (const int id : tokenizer.encode(pieces)) KERF_ASSERT(id >= 0 && id < tokenizer.size());
}

}  // namespace kerf::fuzz
