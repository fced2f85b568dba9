// GPT-2's byte alphabet: a printable character for each of the 256 bytes, so that any bytes can be spelled in JSON.
#pragma once

#include <string>
#include <string_view>

namespace kerf {

std::string spell_bytes(std::string_view bytes);

// The inverse. A spelling with a character from outside the alphabet stands for its own bytes.
std::string spelled_bytes(std::string_view spelling);

}  // namespace kerf
