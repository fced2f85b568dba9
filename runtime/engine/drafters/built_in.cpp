#include "runtime/engine/drafters/built_in.h"

#include <algorithm>

#include "base/error.h"
#include "base/setting.h"

namespace kerf {

// A template's special tokens come last in a vocabulary, and say nothing about the language.
bool keeps_to_common_tokens(std::span<const int> tokens, int vocabulary) {
    constexpr size_t kWindow = 64;
    constexpr int kSpecialTokens = 512, kMostRare = 2;
    const auto is_rare = [&](int token) { return token >= kCommonTokens && token < vocabulary - kSpecialTokens; };
    return std::ranges::count_if(tokens.last(std::min(kWindow, tokens.size())), is_rare) <= kMostRare;
}

void score_with_head(Stepper& stepper, PrefixCache& cache, const std::vector<int>& tokens,
                     const std::function<void(std::span<const float>)>& take) {
    for (const int token : tokens)
        if (token < 0 || token >= stepper.vocabulary())
            throw Error(Status::invalid_argument, "token id {} is outside the model's vocabulary, 0 to {}", token,
                        stepper.vocabulary() - 1);
    Sequence sequence{.tokens = tokens, .prompt_length = static_cast<int>(tokens.size())};
    if (const int context = stepper.program().capacity().context;
        sequence.length() > context || !cache.admit(sequence, 0, 0))
        throw Error(Status::context_full, "{} tokens do not fit the context of {}; raise {}", tokens.size(), context,
                    setting(Setting::context));
    std::vector<float> logits(stepper.vocabulary());
    for (int position = 0; position + 1 < sequence.length(); ++position) {
        const Feed feed{.slot = sequence.slot,
                        .start = position,
                        .tokens = std::span(tokens).subspan(position, 1),
                        .pages = sequence.pages,
                        .outputs = 1,
                        .ahead = 1,
                        .follows = tokens[position + 1]};
        stepper.launch({&feed, 1});
        if (stepper.collect()[0] == kNonFiniteLogits) stepper.report_non_finite();
        stepper.program().read(stepper.drafting().head_logits, logits);
        take(logits);
    }
    cache.release(sequence, false);
}

}  // namespace kerf
