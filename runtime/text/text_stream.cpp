#include "runtime/text/text_stream.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace kerf {

void TextStream::Stop::advance(char byte) {
    while (matched > 0 && spelling[matched] != byte) matched = border[matched - 1];
    if (spelling[matched] == byte) ++matched;
}

TextStream::TextStream(const std::vector<std::string>& stop_strings) {
    for (const std::string& spelling : stop_strings) {
        if (spelling.empty() || find_invalid_utf8(spelling) != std::string_view::npos)
            throw Error(Status::invalid_argument, "stop string {} is {}", stops_.size() + 1,
                        spelling.empty() ? "empty" : "not valid UTF-8");
        Stop stop{spelling, {0}};
        for (const char byte : std::string_view(spelling).substr(1)) {
            stop.advance(byte);
            stop.border.push_back(stop.matched);
        }
        stop.matched = 0;
        stops_.push_back(std::move(stop));
    }
}

std::string TextStream::push(std::string_view bytes) {
    if (stopped()) return "";
    unfinished_ += bytes;
    std::string characters;
    std::string_view rest = unfinished_;
    while (!rest.empty()) {
        const Utf8Character character = first_character(rest);
        if (character.state == Utf8Character::State::unfinished) break;
        append_utf8(characters, character.code);
        rest.remove_prefix(character.size);
    }
    unfinished_.erase(0, unfinished_.size() - rest.size());
    return release(characters);
}

std::string TextStream::flush() {
    if (stopped()) return "";
    std::string replacement;
    if (!std::exchange(unfinished_, "").empty()) append_utf8(replacement, kReplacementCharacter);
    const std::string released = release(replacement);
    for (Stop& stop : stops_) stop.matched = 0;
    return released + std::exchange(held_, "");
}

// Text and stop strings are both valid UTF-8, so a match, whole or partial, always starts between two characters.
std::string TextStream::release(std::string_view characters) {
    for (const char byte : characters) {
        held_ += byte;
        size_t longest_hit = 0;
        for (Stop& stop : stops_) {
            stop.advance(byte);
            if (stop.matched == stop.spelling.size()) longest_hit = std::max(longest_hit, stop.matched);
        }
        if (longest_hit > 0) {
            stop_found_ = held_.substr(held_.size() - longest_hit);
            held_.resize(held_.size() - longest_hit);
            return std::exchange(held_, "");
        }
    }
    size_t doubtful = 0;
    for (const Stop& stop : stops_) doubtful = std::max(doubtful, stop.matched);
    std::string released = held_.substr(0, held_.size() - doubtful);
    held_.erase(0, released.size());
    return released;
}

}  // namespace kerf
