#include "base/utf8.h"

#include <cstdint>

#include "base/numeric.h"

namespace kerf {

Utf8Character first_character(std::string_view bytes) {
    using State = Utf8Character::State;
    const auto lead = static_cast<uint8_t>(bytes[0]);
    if (lead < 0x80) return {lead, 1, State::whole};
    if (lead < 0xC2 || lead > 0xF4) return {kReplacementCharacter, 1, State::invalid};

    const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    // The range of the second byte is what rules out overlong forms, surrogates and codes above U+10FFFF.
    uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    char32_t code = lead & (0x7FU >> size);
    for (size_t i = 1; i < size; ++i) {
        if (i == bytes.size()) return {kReplacementCharacter, i, State::unfinished};
        const auto byte = static_cast<uint8_t>(bytes[i]);
        if (byte < lowest || byte > highest) return {kReplacementCharacter, i, State::invalid};
        code = code << 6 | (byte & 0x3FU);
        lowest = 0x80;
        highest = 0xBF;
    }
    return {code, size, State::whole};
}

Utf8Character last_character(std::string_view characters) {
    size_t start = characters.size() - 1;
    while (start > 0 && is_continuation_byte(characters[start])) --start;
    return first_character(characters.substr(start));
}

size_t find_invalid_utf8(std::string_view bytes) {
    for (size_t at = 0; at < bytes.size();) {
        if (bytes.size() - at >= 8 && !(load_unaligned<uint64_t>(&bytes[at]) & 0x8080808080808080)) {
            at += 8;  // all ASCII, as most of a tokenizer's file is
            continue;
        }
        const Utf8Character character = first_character(bytes.substr(at));
        if (character.state != Utf8Character::State::whole) return at;
        at += character.size;
    }
    return std::string_view::npos;
}

void append_utf8(std::string& out, char32_t code) {
    constexpr uint8_t kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
    const int continuations = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    out += static_cast<char>(kLeads[continuations] | code >> 6 * continuations);
    for (int i = continuations - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

}  // namespace kerf
