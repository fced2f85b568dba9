// A few bytes that are looked for in long texts.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace kerf {

class ByteSet {
public:
    void insert(char byte) {
        size_ += !contains(byte);
        members_[static_cast<uint8_t>(byte)] = true;
        latest_ = byte;
    }

    bool contains(char byte) const { return members_[static_cast<uint8_t>(byte)]; }

    // The offset of the first member, or the text's size. A single member is found by memchr, many times faster.
    size_t find_in(std::string_view text) const {
        if (size_ <= 1) return size_ == 0 ? text.size() : std::min(text.find(latest_), text.size());
        return std::find_if(text.begin(), text.end(), [this](char byte) { return contains(byte); }) - text.begin();
    }

private:
    std::array<bool, 256> members_{};
    int size_ = 0;
    char latest_ = 0;
};

}  // namespace kerf
