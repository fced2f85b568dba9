#include "runtime/engine/constraining.h"

#include <algorithm>

#include "runtime/constraints/reply_grammar.h"

namespace kerf {

void constrain(Request& request, const Language& language, const std::function<void()>& check) {
    if (request.masks) return;
    const GenerationOptions& options = request.options;
    const Constraint none, &constraint = options.constraint ? *options.constraint : none;
    if (const auto grammar = reply_grammar(constraint, request.parser->form(), options.one_call, language.tokenizer()))
        request.masks = language.grammars().masks(*grammar, {.salt = request.cache_salt, .check = check});
}

void check_biases(std::vector<TokenBias> biases, int vocabulary) {
    constexpr float kLargest = 100;
    if (biases.size() > kMostBiases)
        throw Error(Status::invalid_argument, "logit_bias has {} tokens, and may have {}", biases.size(), kMostBiases);
    std::ranges::sort(biases, {}, &TokenBias::id);
    int previous = -1;
    for (const auto& [id, bias] : biases) {
        if (id < 0 || id >= vocabulary)
            throw Error(Status::invalid_argument, "logit_bias has the token {}, but ids go from 0 to {}", id,
                        vocabulary - 1);
        if (id == previous) throw Error(Status::invalid_argument, "logit_bias has the token {} twice", id);
        if (!(std::abs(bias) <= kLargest))
            throw Error(Status::invalid_argument, "logit_bias must be from {} to {}, but is {} for the token {}",
                        -kLargest, kLargest, bias, id);
        previous = id;
    }
}

}  // namespace kerf
