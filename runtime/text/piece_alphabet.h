// How a vocabulary that descends from SentencePiece spells text: as itself, but for U+2581 in place of a space. A
// character that has no token falls back on tokens such as <0xE2>, one for each of its bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kerf {

constexpr std::string_view kSpaceMark = "\u2581";

std::string spell_piece(std::string_view bytes);
std::string spell_fallback(uint8_t byte);

// The inverse of both.
std::string piece_bytes(std::string_view spelling);

}  // namespace kerf
