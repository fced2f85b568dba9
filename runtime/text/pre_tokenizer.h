// Cuts text into the words that the model encodes one by one.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "runtime/text/pattern.h"

namespace kerf {

// A chain of steps, each of which works on every word that the one before has made.
class PreTokenizer {
public:
    using Sink = std::function<void(std::string_view word)>;

    static constexpr size_t kMaxSteps = 32;

    // What becomes of the text that a pattern matches.
    enum class Delimiter { isolated, removed, merged_with_previous, merged_with_next, contiguous };

    // With `invert`, the text between the matches is the delimiter.
    void add_split(const Pattern& pattern, Delimiter delimiter = Delimiter::isolated, bool invert = false);
    void add_digits(bool individually);

    // Puts a space before a word that has none, splits as GPT-2 does, and then spells words in the byte alphabet.
    void add_byte_level(bool prefix_space, bool split);
    bool is_byte_level() const { return byte_level_; }

    // Takes valid UTF-8. No word is empty.
    void operator()(std::string_view input, const Sink& sink) const { run_from(0, input, sink); }

private:
    using Step = std::function<void(std::string_view word, const Sink& next)>;

    void add(Step step);
    void run_from(size_t step, std::string_view word, const Sink& sink) const;

    std::vector<Step> steps_;
    bool byte_level_ = false;
};

}  // namespace kerf
