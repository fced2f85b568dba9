#include "runtime/engine/turns.h"

namespace kerf {
namespace {

// Keeping a snapshot takes a small part of the time in which so many tokens are computed.
constexpr int kLongResultTokens = 512;
constexpr size_t kMostLongResults = 4;

enum class Author : uint8_t { user, model, other };

// Qwen's templates give a tool's result the user's role too.
Author author_of(const Tokenizer& tokenizer, std::span<const int> turn) {
    constexpr size_t kOpeningBytes = 32;
    std::string opening;
    for (const int token : turn) {
        const std::string_view bytes = tokenizer.bytes(token);
        if (opening.empty() && (tokenizer.is_special(token) || bytes == "\n")) continue;
        if ((opening += bytes).size() >= kOpeningBytes) break;
    }
    if (opening.starts_with("assistant") || opening.starts_with("model")) return Author::model;
    return opening.starts_with("user") && !opening.starts_with("user\n<tool_response>") ? Author::user : Author::other;
}

}  // namespace

Turns find_turns(const Language& language, std::span<const int> prompt) {
    const std::optional<int> harmony_end = language.tokenizer().find("<|end|>");
    // Gemma 4's results stand within the model's turn, and may be the last thing in a prompt.
    const std::optional<int> result_end = language.tokenizer().find("<tool_response|>");
    const int size = static_cast<int>(prompt.size());
    Turns turns;
    int begin = 0;
    for (int end = 1; end < size; ++end) {
        const int token = prompt[end - 1];
        if (!language.is_stop(token) && token != harmony_end && token != result_end) continue;
        const Author author = author_of(language.tokenizer(), prompt.subspan(begin, end - begin));
        const bool is_result = turns.after_last_user > 0 && (author == Author::other || token == result_end);
        if (is_result && end - begin >= kLongResultTokens) turns.before_long_results.push_back(begin);
        if (author == Author::user) {
            if (turns.after_last_user == 0) turns.before_first_user = begin;
            turns.before_last_user = begin;
            turns.after_last_user = end;
        }
        turns.ends.push_back(end);
        begin = end;
    }
    std::vector<int>& results = turns.before_long_results;
    if (results.size() > kMostLongResults) results.erase(results.begin(), results.end() - kMostLongResults);
    turns.last = begin == 0 || prompt.back() == result_end ? size - 1 : begin;
    return turns;
}

}  // namespace kerf
