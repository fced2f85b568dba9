#include "runtime/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <new>
#include <utility>

#include "ggml/base/error.h"
#include "runtime/text/excerpt.h"
#include "runtime/text/utf8.h"

namespace kerf {
namespace {

// Rewrites an expression one construct at a time.
class Translator {
public:
    explicit Translator(std::string_view expression) : expression_(expression), rest_(expression) {}

    std::string run() {
        while (!rest_.empty()) {
            if (rest_[0] == '\\') {
                escape();
            } else if (in_class_) {
                class_member();
            } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
                group();
            } else if (rest_.starts_with("{,") || rest_.starts_with("}+")) {
                refuse(2);  // {,n} is a repeat only to Oniguruma, and {m,n}+ is possessive only to PCRE2
            } else {
                in_class_ = rest_[0] == '[';
                copy(rest_.starts_with("[^]") ? 3 : rest_.starts_with("[]") ? 2 : 1);
            }
        }
        return std::move(out_);
    }

private:
    // Unicode's White_Space. PCRE2's \s also takes U+180E, and it knows the property by name only since 10.40.
    static constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";

    void escape() {
        const char kind = rest_.size() > 1 ? rest_[1] : '\\';
        const bool is_letter = (kind | 0x20) >= 'a' && (kind | 0x20) <= 'z';
        if (kind == 's' || (kind == 'S' && !in_class_)) {
            out_ += in_class_ ? std::string(kWhiteSpace) : text("[{}{}]", kind == 'S' ? "^" : "", kWhiteSpace);
            rest_.remove_prefix(2);
        } else if (kind == 'p' || kind == 'P') {
            // General categories, such as \p{L} and \p{Lu}, mean the same to both engines; scripts do not.
            const size_t size = std::min(rest_.find('}'), rest_.size() - 1) + 1;
            if (!rest_.substr(2).starts_with('{') || size > 6) refuse(size);
            copy(size);
        } else if (is_letter && std::string_view("dDfnrtxAzZ").find(kind) == std::string_view::npos) {
            refuse(2);
        } else {
            copy(2);
        }
    }

    void class_member() {
        if (rest_[0] == '[' || rest_.starts_with("&&")) refuse(2);  // nested classes and intersections
        in_class_ = rest_[0] != ']';
        copy(1);
    }

    void group() {
        for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"})
            if (rest_.starts_with(opening)) return copy(opening.size());
        refuse(3);
    }

    void copy(size_t size) {
        out_ += rest_.substr(0, size);
        rest_.remove_prefix(std::min(size, rest_.size()));
    }

    [[noreturn]] void refuse(size_t size) const {
        throw Error(Status::unsupported, "{} in the pattern {} is not supported", excerpt(rest_.substr(0, size)),
                    excerpt(expression_));
    }

    std::string_view expression_, rest_;
    std::string out_;
    bool in_class_ = false;
};

std::string error_text(int code) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(code, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
}

template <class T>
std::unique_ptr<T, void (*)(T*)> owned(T* object, void (*release)(T*)) {
    if (!object) throw std::bad_alloc();
    return {object, release};
}

PCRE2_SPTR units(std::string_view string) { return reinterpret_cast<PCRE2_SPTR>(string.empty() ? "" : string.data()); }

// PCRE2's own limit starts afresh with each search, and does not count the characters that a repeat passes over. This
// is called before each item of the pattern.
struct StepBudget {
    static constexpr int64_t kPerText = 1000, kPerByte = 500;
    int64_t left, position = 0;

    static int spend(pcre2_callout_block* block, void* budget) {
        auto& [left, position] = *static_cast<StepBudget*>(budget);
        const auto now = static_cast<int64_t>(block->current_position);
        left -= 1 + std::abs(now - std::exchange(position, now));
        return left < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
    }
};

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
    return {expression, Translator(expression).run(), PCRE2_UCP | PCRE2_MULTILINE};
}

Pattern Pattern::exactly(std::string_view string) { return {string, string, PCRE2_LITERAL}; }

Pattern::Pattern(std::string_view source, std::string_view translation, unsigned options) : source_(source) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(units(translation), translation.size(), options | PCRE2_UTF | PCRE2_AUTO_CALLOUT, &error,
                              &offset, nullptr),
                pcre2_code_free);
    if (!code_) throw Error(Status::bad_file, "the pattern {} is not valid: {}", excerpt(source), error_text(error));
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where the system forbids it, matching is merely slower
}

void Pattern::for_each_match(std::string_view subject, const std::function<void(size_t, size_t)>& found) const {
    const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const auto limits = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    StepBudget budget{StepBudget::kPerText + StepBudget::kPerByte * std::ssize(subject)};
    pcre2_set_callout(limits.get(), StepBudget::spend, &budget);
    pcre2_set_match_limit(limits.get(), UINT32_MAX);
    pcre2_set_heap_limit(limits.get(), 256 << 10);  // in KiB
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());

    size_t last_end = std::string_view::npos;
    for (size_t at = 0; at < subject.size();) {
        // Left to itself, every search would validate the rest of the text again.
        const auto search = [&](uint32_t options) {
            return pcre2_match(code_.get(), units(subject), subject.size(), at, options | PCRE2_NO_UTF_CHECK,
                               match.get(), limits.get());
        };
        int result = search(0);
        if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);  // which backtracks on the heap
        if (result == PCRE2_ERROR_NOMATCH) return;
        if (result < 0)
            throw Error(Status::unsupported, "the tokenizer's pattern {} is too costly to match against this text: {}",
                        excerpt(source_), error_text(result));
        if (range[1] == last_end) {  // an empty match where the last one ended does not count
            at += first_character(subject.substr(at)).size;
        } else {
            at = last_end = range[1];
            found(range[0], range[1]);
        }
    }
}

}  // namespace kerf
