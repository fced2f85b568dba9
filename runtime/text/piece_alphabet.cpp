#include "runtime/text/piece_alphabet.h"

#include <charconv>

#include "base/error.h"

namespace kerf {
namespace {

std::string replaced(std::string_view input, std::string_view from, std::string_view to) {
    std::string output;
    for (size_t at = input.find(from); at != input.npos; at = input.find(from)) {
        output.append(input.substr(0, at)).append(to);
        input.remove_prefix(at + from.size());
    }
    output += input;
    return output;
}

}  // namespace

std::string spell_piece(std::string_view bytes) { return replaced(bytes, " ", kSpaceMark); }

std::string spell_fallback(uint8_t byte) { return text("<0x{:02X}>", byte); }

std::string piece_bytes(std::string_view spelling) {
    if (spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>')) {
        uint8_t byte = 0;
        if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5]) return {static_cast<char>(byte)};
    }
    return replaced(spelling, kSpaceMark, " ");
}

}  // namespace kerf
