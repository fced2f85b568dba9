// No token holds the starts of more than a few words, so counting those gives a lower bound on the tokens. A word
// starts where an ASCII letter or digit follows another ASCII character. Normalization keeps such a start, though it
// may compose the letter with an accent.
#include "runtime/text/token_count.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace kerf {
namespace {

constexpr std::string_view kAlphanumerics = "0123456789 ABCDEFGHIJKLMNOPQRSTUVWXYZ abcdefghijklmnopqrstuvwxyz";

enum Class : uint8_t { kOther, kAlphanumeric, kSeparator };  // the first is any byte beyond ASCII

constexpr std::array<Class, 256> kClasses = [] {
    std::array<Class, 256> classes{};
    for (size_t byte = 0; byte < 0x80; ++byte) classes[byte] = kSeparator;
    for (const char byte : kAlphanumerics)
        if (byte != ' ') classes[static_cast<uint8_t>(byte)] = kAlphanumeric;
    return classes;
}();

Class class_of(char byte) { return kClasses[static_cast<uint8_t>(byte)]; }

int64_t word_starts(std::string_view text) {
    int64_t count = 0;  // without a branch, which every word would mispredict
    for (size_t at = 1; at < text.size(); ++at)
        count += static_cast<int>(class_of(text[at - 1]) == kSeparator) &
                 static_cast<int>(class_of(text[at]) == kAlphanumeric);
    return count;
}

// Whatever comes before the token, and whatever its letters were composed of.
int64_t most_word_starts(std::string_view token) {
    int64_t count = 0;
    Class previous = kSeparator;
    for (const char byte : token) {
        count += previous == kSeparator && class_of(byte) != kSeparator;
        previous = class_of(byte);
    }
    return count;
}

// A tokenizer may drop the characters that it has no token for.
bool keeps_alphanumerics(const Tokenizer& tokenizer) {
    std::string decoded;
    for (const int token : tokenizer.encode(kAlphanumerics)) decoded += tokenizer.bytes(token);
    return decoded.ends_with(kAlphanumerics);
}

}  // namespace

bool surely_has_more_tokens(std::string_view text, const Tokenizer& tokenizer, int most) {
    constexpr size_t kChunkBytes = 64 << 10;
    if (!keeps_alphanumerics(tokenizer)) return false;
    int64_t in_one_token = 0;
    for (int token = 0; token < tokenizer.size(); ++token)
        in_one_token = std::max(in_one_token, most_word_starts(tokenizer.bytes(token)));
    int64_t room = in_one_token * most;
    for (size_t at = 0; at < text.size() && room >= 0; at += kChunkBytes)
        room -= word_starts(text.substr(at, kChunkBytes));
    return room < 0;
}

}  // namespace kerf
