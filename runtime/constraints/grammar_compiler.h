// From a grammar to the masks of the tokens that it allows, with XGrammar.
#pragma once

#include <chrono>
#include <functional>

#include "ggml/graph/steering.h"
#include "runtime/text/tokenizer.h"

namespace kerf {

struct Grammar {
    static constexpr const char* kRoot = "kerf.reply";

    std::string rules;  // EBNF
    std::string name;   // in errors
};

// For a user's EBNF, with a rule named `root`. Throws Status::invalid_argument with the line and the column.
void check_grammar(const std::string& ebnf, const std::string& name);

// One serves a tokenizer, and any number of threads. It prepares the vocabulary when it is first used, and keeps the
// grammars that were used last.
class GrammarCompiler {
public:
    // Each takes a core and its memory from the replies under way.
    static constexpr int kMostAtOnce = 4;

    struct Options {
        std::string_view salt;  // calls with different salts do not share a compiled grammar
        std::chrono::milliseconds patience = std::chrono::seconds(20);
        std::function<void()> check;  // is called often, and may throw to cancel
    };

    GrammarCompiler(Tokenizer tokenizer, std::vector<int> stop_tokens);
    ~GrammarCompiler();

    // Compiles on this thread, once fewer than kMostAtOnce others do. Throws Status::unsupported if the compiling
    // takes too long. The masks allow a stop token only where the grammar may end, and after one they begin again.
    std::unique_ptr<TokenMasks> masks(const Grammar& grammar, const Options& options) const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace kerf
