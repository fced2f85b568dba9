#include "runtime/text/excerpt.h"

#include "base/text.h"
#include "base/utf8.h"

namespace kerf {

std::string excerpt(std::string_view bytes) {
    constexpr size_t kMaxBytes = 200;
    std::string shown;
    while (!bytes.empty() && shown.size() < kMaxBytes) {
        const auto [code, size, state] = first_character(bytes);
        if (state != Utf8Character::State::whole || code < 0x20 || (code >= 0x7F && code < 0xA0)) {
            for (const char byte : bytes.substr(0, size)) shown += text("\\x{:02x}", static_cast<uint8_t>(byte));
        } else {
            shown += bytes.substr(0, size);
        }
        bytes.remove_prefix(size);
    }
    return text("\"{}{}\"", shown, bytes.empty() ? "" : "...");
}

}  // namespace kerf
