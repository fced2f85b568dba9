#include "runtime/text/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "base/utf8.h"

namespace kerf {
namespace {

// Bytes that are visible in Latin-1 stand for themselves. The other 68 take the codes from 256 up, in order.
struct Alphabet {
    std::array<char32_t, 256> code_of{};
    std::array<int16_t, 256 + 68> byte_of{};  // -1 outside the alphabet

    constexpr Alphabet() {
        byte_of.fill(-1);
        char32_t spare = 256;
        for (char32_t byte = 0; byte < 256; ++byte) {
            const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
            code_of[byte] = visible ? byte : spare++;
            byte_of[code_of[byte]] = static_cast<int16_t>(byte);
        }
    }
};

constexpr Alphabet kAlphabet;

}  // namespace

std::string spell_bytes(std::string_view bytes) {
    std::string spelling;
    for (const char byte : bytes) append_utf8(spelling, kAlphabet.code_of[static_cast<uint8_t>(byte)]);
    return spelling;
}

std::string spelled_bytes(std::string_view spelling) {
    std::string bytes;
    for (std::string_view rest = spelling; !rest.empty();) {
        const Utf8Character character = first_character(rest);
        if (character.code >= kAlphabet.byte_of.size() || kAlphabet.byte_of[character.code] < 0)
            return std::string(spelling);
        bytes += static_cast<char>(kAlphabet.byte_of[character.code]);
        rest.remove_prefix(character.size);
    }
    return bytes;
}

}  // namespace kerf
