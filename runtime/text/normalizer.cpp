// utf8proc supplies the tables only. Its own normalization orders combining marks in quadratic time, and cannot say
// where a character of the result came from.
#include "runtime/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/text/piece_alphabet.h"

namespace kerf {
namespace {

struct Character {
    int32_t code;
    uint8_t combining_class;  // 0 for a starter
    bool literal;
};

std::vector<Character> decompose(MarkedView input, bool compatibility) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
    std::vector<Character> characters;
    std::array<int32_t, 32> parts{};  // the longest decomposition, of U+FDFA, has 18
    for (size_t at = 0; at < input.text.size();) {
        const Utf8Character character = first_character(input.text.substr(at));
        const bool literal = input.has_literal(at, character.size);
        const utf8proc_ssize_t count =
            utf8proc_decompose_char(static_cast<int32_t>(character.code), parts.data(), parts.size(), options, nullptr);
        KERF_ASSERT(count > 0 && count <= std::ssize(parts));
        for (int i = 0; i < count; ++i)
            characters.push_back(
                {parts[i], static_cast<uint8_t>(utf8proc_get_property(parts[i])->combining_class), literal});
        at += character.size;
    }
    return characters;
}

void order_marks(std::vector<Character>& characters) {
    const auto is_starter = [](const Character& character) { return character.combining_class == 0; };
    const auto by_class = [](const Character& a, const Character& b) { return a.combining_class < b.combining_class; };
    for (auto end = characters.begin(); end != characters.end();) {
        const auto begin = std::find_if_not(end, characters.end(), is_starter);
        end = std::find_if(begin, characters.end(), is_starter);
        if (!std::is_sorted(begin, end, by_class)) std::stable_sort(begin, end, by_class);
    }
}

std::optional<int32_t> composite(int32_t starter, int32_t second) {
    // Nothing below U+0300 joins what precedes it. Nor does U+11A7, which utf8proc lets a Hangul syllable swallow.
    if (second < 0x300 || second == 0x11A7) return std::nullopt;
    std::array<int32_t, 2> pair{starter, second};
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    return utf8proc_normalize_utf32(pair.data(), pair.size(), options) == 1 ? std::optional(pair[0]) : std::nullopt;
}

// A character may join the last starter unless one between them has the same combining class or a higher one.
void compose(std::vector<Character>& characters) {
    Character* starter = nullptr;
    size_t kept = 0;
    for (const Character character : characters) {
        if (starter) {
            const Character& previous = characters[kept - 1];
            const bool blocked = &previous != starter && previous.combining_class >= character.combining_class;
            if (const std::optional<int32_t> code = blocked ? std::nullopt : composite(starter->code, character.code)) {
                *starter = {*code, 0, starter->literal || character.literal};
                continue;
            }
        }
        if (character.combining_class == 0) starter = &characters[kept];
        characters[kept++] = character;
    }
    characters.resize(kept);
}

MarkedText with_spaces_marked(MarkedView input) {
    MarkedText output{spell_piece(input.text), ""};
    output.literal.reserve(output.text.size());
    for (size_t at = 0; at < input.text.size(); ++at)
        output.literal.append(input.text[at] == ' ' ? kSpaceMark.size() : 1, input.literal[at]);
    return output;
}

}  // namespace

void Normalizer::add(Form form) {
    enabled_ = true;
    compatibility_ |= form == Form::nfkc || form == Form::nfkd;
    composed_ = form == Form::nfc || form == Form::nfkc;
}

MarkedText Normalizer::operator()(MarkedView input) const {
    return marks_spaces_ ? with_spaces_marked(in_form(input).view()) : in_form(input);
}

MarkedText Normalizer::in_form(MarkedView input) const {
    const auto is_ascii = [](char byte) { return static_cast<uint8_t>(byte) < 0x80; };
    if (!enabled_ || std::all_of(input.text.begin(), input.text.end(), is_ascii))
        return {std::string(input.text), std::string(input.literal)};

    std::vector<Character> characters = decompose(input, compatibility_);
    order_marks(characters);
    if (composed_) compose(characters);

    MarkedText output;
    for (const Character& character : characters) {
        append_utf8(output.text, character.code);
        output.literal.resize(output.text.size(), character.literal ? '\1' : '\0');
    }
    return output;
}

}  // namespace kerf
