#include "runtime/text/token_finder.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/utf8.h"

namespace kerf {
namespace {

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool is_white_space(char32_t code) {
    const utf8proc_category_t category = category_of(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// \w as Unicode defines it: letters, marks, digits, connectors such as _, the two joiners, and letters in frames.
bool is_word_character(char32_t code) {
    const utf8proc_category_t category = category_of(code);
    const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           within(0x200C, 0x200D) || within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) || within(0x1F150, 0x1F169) ||
           within(0x1F170, 0x1F189);
}

bool touches_word(std::string_view input, size_t begin, size_t end) {
    return (begin > 0 && is_word_character(last_character(input.substr(0, begin)).code)) ||
           (end < input.size() && is_word_character(first_character(input.substr(end)).code));
}

size_t skip_space_backward(std::string_view input, size_t at, size_t limit) {
    while (at > limit) {
        const Utf8Character character = last_character(input.substr(0, at));
        if (!is_white_space(character.code)) break;
        at -= character.size;
    }
    return at;
}

size_t skip_space_forward(std::string_view input, size_t at) {
    while (at < input.size()) {
        const Utf8Character character = first_character(input.substr(at));
        if (!is_white_space(character.code)) break;
        at += character.size;
    }
    return at;
}

}  // namespace

TokenFinder::TokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    std::stable_sort(tokens_.begin(), tokens_.end(),
                     [](const AddedToken& a, const AddedToken& b) { return a.spelling < b.spelling; });
    for (const AddedToken& token : tokens_) first_bytes_.insert(token.spelling[0]);
}

// Walks the sorted tokens as one would a trie: [first, last) are those that agree with the text on `size` bytes.
const AddedToken* TokenFinder::longest_at(MarkedView input, size_t at) const {
    const AddedToken* longest = nullptr;
    auto first = tokens_.begin(), last = tokens_.end();
    for (size_t size = 1; first != last && at + size <= input.text.size(); ++size) {
        const auto byte = static_cast<uint8_t>(input.text[at + size - 1]);
        const auto byte_of = [&](const AddedToken& token) { return static_cast<uint8_t>(token.spelling[size - 1]); };
        first = std::partition_point(first, last, [&](const AddedToken& token) { return byte_of(token) < byte; });
        last = std::partition_point(first, last, [&](const AddedToken& token) { return byte_of(token) == byte; });
        if (first == last || first->spelling.size() > size) continue;
        if (!(first->special && input.has_literal(at, size))) longest = &*first;
        first =
            std::partition_point(first, last, [&](const AddedToken& token) { return token.spelling.size() == size; });
    }
    return longest;
}

void TokenFinder::split(MarkedView input, std::vector<int>& ids, const std::function<void(MarkedView)>& between) const {
    size_t done = 0;       // text before this has been handed on
    size_t space_end = 0;  // where the last search for the end of white space stopped, so that none is repeated
    for (size_t at = 0; (at += first_bytes_.find_in(input.text.substr(at))) < input.text.size();) {
        const AddedToken* token = longest_at(input, at);
        size_t begin = at;
        at += token ? token->spelling.size() : 1;
        if (!token || (token->single_word && touches_word(input.text, begin, at))) continue;

        if (token->lstrip) begin = skip_space_backward(input.text, begin, done);
        if (done < begin) between(input.part(done, begin));
        ids.push_back(token->id);
        if (token->rstrip) space_end = skip_space_forward(input.text, std::max(at, space_end));
        done = token->rstrip ? space_end : at;
    }
    if (done < input.text.size()) between(input.part(done, input.text.size()));
}

}  // namespace kerf
