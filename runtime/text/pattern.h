// The regular expressions of tokenizer.json. They are written for Oniguruma, and run here on PCRE2.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/regex.h"

namespace kerf {

class Pattern {
public:
    // Syntax that the two engines read differently is translated, or else refused (Status::unsupported).
    static Pattern regex(std::string_view expression);
    static Pattern exactly(std::string_view string);

    // Reports the matches in valid UTF-8 from left to right. All searches together are limited to steps in
    // proportion to the text.
    void for_each_match(std::string_view subject, const std::function<void(size_t begin, size_t end)>& found) const;

private:
    Pattern(std::string_view source, Regex regex) : source_(source), regex_(std::move(regex)) {}

    std::string source_;
    Regex regex_;
};

}  // namespace kerf
