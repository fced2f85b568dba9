// Text that remembers which of its bytes a user wrote.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kerf {

struct MarkedView {
    std::string_view text;
    std::string_view literal;  // as long as `text`: 1 for a byte that no special token may match, else 0

    MarkedView part(size_t begin, size_t end) const {
        return {text.substr(begin, end - begin), literal.substr(begin, end - begin)};
    }
    bool has_literal(size_t begin, size_t size) const {
        return literal.substr(begin, size).find('\1') != std::string_view::npos;
    }
};

struct MarkedText {
    std::string text, literal;

    void append(std::string_view bytes, bool is_literal) {
        text += bytes;
        literal.append(bytes.size(), is_literal ? '\1' : '\0');
    }
    MarkedView view() const { return {text, literal}; }
};

}  // namespace kerf
