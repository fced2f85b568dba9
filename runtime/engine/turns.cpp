#include "runtime/engine/turns.h"

#include <set>

namespace kerf {
namespace {

// Qwen's templates give a tool's result the user's role too.
bool is_from_user(const Tokenizer& tokenizer, std::span<const int> turn) {
    constexpr size_t kOpeningBytes = 32;
    std::string opening;
    for (const int token : turn) {
        const std::string_view bytes = tokenizer.bytes(token);
        if (opening.empty() && (tokenizer.is_special(token) || bytes == "\n")) continue;
        if ((opening += bytes).size() >= kOpeningBytes) break;
    }
    return opening.starts_with("user") && !opening.starts_with("user\n<tool_response>");
}

}  // namespace

std::vector<int> snapshot_points(const Language& language, std::span<const int> prompt) {
    const std::optional<int> harmony_end = language.tokenizer().find("<|end|>");
    // Gemma 4's results stand within the model's turn, and may be the last thing in a prompt.
    const std::optional<int> result_end = language.tokenizer().find("<tool_response|>");
    const int size = static_cast<int>(prompt.size());
    int begin = 0, first_user = -1, last_user = 0, last_user_end = 0;
    for (int end = 1; end < size; ++end) {
        const int token = prompt[end - 1];
        if (!language.is_stop(token) && token != harmony_end && token != result_end) continue;
        if (is_from_user(language.tokenizer(), prompt.subspan(begin, end - begin))) {
            if (first_user < 0) first_user = begin;
            last_user = begin;
            last_user_end = end;
        }
        begin = end;
    }
    const int last = begin == 0 || prompt.back() == result_end ? size - 1 : begin;
    const std::set<int> points = {first_user, last_user, last_user_end, last};
    return {points.upper_bound(0), points.end()};
}

}  // namespace kerf
