// The tokenizer of tests/data/gemma, from either kind of file.
#pragma once

#include <string>

#include "base/json.h"
#include "runtime/text/tokenizer.h"
#include "tests/support/json.h"

namespace kerf::test {

inline Json gemma_fixture(const std::string& name) { return read_json("tests/data/gemma/" + name); }

inline Tokenizer gemma_tokenizer() { return Tokenizer::from_folder("tests/data/gemma", "gemma4"); }

// As llama.cpp's converter stores it, which calls the tags of replies user-defined, and may miss that <eos> is special.
inline Json gemma_gguf_metadata() {
    const Json document = gemma_fixture("tokenizer.json");
    Json::Array tokens(document["model"]["vocab"].object("").size()), types(tokens.size(), 1), merges;
    for (const auto& [spelling, id] : document["model"]["vocab"].object("")) {
        tokens.at(id.integer("")) = spelling;
        if (spelling.size() == 6 && spelling.starts_with("<0x")) types.at(id.integer("")) = 6;
    }
    for (const Json& token : document["added_tokens"].array("")) {
        const std::string& spelling = token["content"].string("");
        const bool in_replies = spelling.find("tool_") != spelling.npos || spelling.find("channel") != spelling.npos ||
                                spelling == "<|\"|>";
        if (spelling != "<eos>") types.at(token["id"].integer("")) = in_replies ? 4 : 3;
    }
    for (const Json& pair : document["model"]["merges"].array(""))
        merges.emplace_back(pair.array("")[0].string("") + " " + pair.array("")[1].string(""));
    return Json::Object{{"tokenizer.ggml.model", "gemma4"},   {"tokenizer.ggml.tokens", tokens},
                        {"tokenizer.ggml.token_type", types}, {"tokenizer.ggml.merges", merges},
                        {"tokenizer.ggml.bos_token_id", 2},   {"tokenizer.ggml.add_space_prefix", false}};
}

}  // namespace kerf::test
