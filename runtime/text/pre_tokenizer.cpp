#include "runtime/text/pre_tokenizer.h"

#include <string>

#include "base/error.h"
#include "runtime/text/byte_alphabet.h"

namespace kerf {
namespace {

using Delimiter = PreTokenizer::Delimiter;

// Whether a stretch of text belongs to the same word as the stretch before it.
bool continues_word(Delimiter delimiter, bool previous_is_delimiter, bool is_delimiter) {
    switch (delimiter) {
        case Delimiter::merged_with_previous: return is_delimiter && !previous_is_delimiter;
        case Delimiter::merged_with_next: return previous_is_delimiter && !is_delimiter;
        case Delimiter::contiguous: return is_delimiter == previous_is_delimiter;
        default: return false;
    }
}

void split_words(std::string_view input, const Pattern& pattern, Delimiter delimiter, bool invert,
                 const PreTokenizer::Sink& next) {
    size_t word_begin = 0, word_end = 0;
    bool previous_is_delimiter = false;
    const auto take_up_to = [&](size_t end, bool is_delimiter) {
        if (!continues_word(delimiter, previous_is_delimiter, is_delimiter)) {
            next(input.substr(word_begin, word_end - word_begin));
            word_begin = is_delimiter && delimiter == Delimiter::removed ? end : word_end;
        }
        word_end = end;
        previous_is_delimiter = is_delimiter;
    };
    pattern.for_each_match(input, [&](size_t begin, size_t end) {
        if (word_end < begin) take_up_to(begin, invert);
        take_up_to(end, !invert);
    });
    if (word_end < input.size()) take_up_to(input.size(), invert);
    next(input.substr(word_begin));
}

}  // namespace

void PreTokenizer::add_split(const Pattern& pattern, Delimiter delimiter, bool invert) {
    add([=](std::string_view word, const Sink& next) { split_words(word, pattern, delimiter, invert, next); });
}

void PreTokenizer::add_digits(bool individually) { add_split(Pattern::regex(individually ? R"(\p{N})" : R"(\p{N}+)")); }

void PreTokenizer::add_byte_level(bool prefix_space, bool split) {
    if (byte_level_) throw Error(Status::unsupported, "a second ByteLevel pre-tokenizer is not supported");
    byte_level_ = true;
    if (prefix_space)
        add([](std::string_view word, const Sink& next) {
            next(std::string(word.starts_with(' ') ? "" : " ").append(word));
        });
    if (split)
        add_split(Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"));
    add([](std::string_view word, const Sink& next) { next(spell_bytes(word)); });
}

void PreTokenizer::add(Step step) {
    if (steps_.size() == kMaxSteps)
        throw Error(Status::unsupported, "the pre-tokenizer has more than {} steps", kMaxSteps);
    steps_.push_back(std::move(step));
}

void PreTokenizer::run_from(size_t step, std::string_view word, const Sink& sink) const {
    if (word.empty()) return;
    if (step == steps_.size()) return sink(word);
    const auto next = [&](std::string_view part) { run_from(step + 1, part, sink); };
    steps_[step](word, std::cref(next));  // by reference, which spares an allocation for every word
}

}  // namespace kerf
