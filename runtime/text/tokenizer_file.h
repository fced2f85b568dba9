// The syntax of tokenizer.json. Nearly all of such a file is its vocabulary and merges, which are read in place.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "runtime/text/bpe.h"

namespace kerf {

struct TokenizerFile {
    std::vector<std::string_view> spellings;  // model.vocab, by id
    std::vector<MergeRule> merges;            // model.merges
    Json settings;                            // the document, with those two emptied

    // Overwrites `document`, and keeps views into it.
    static TokenizerFile parse(std::string& document);
};

}  // namespace kerf
