#include "base/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/error.h"

namespace kerf {
namespace {

constexpr uint32_t kMaxHeapKibibytes = 256 << 10;

PCRE2_SPTR units(std::string_view string) { return reinterpret_cast<PCRE2_SPTR>(string.empty() ? "" : string.data()); }

std::string error_text(int code) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(code, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
}

// Subjects are never validated, so an expression for bytes must not be able to turn UTF on.
uint32_t options_of(Regex::Kind kind) {
    switch (kind) {
        case Regex::Kind::bytes: return PCRE2_NEVER_UTF;
        case Regex::Kind::bytes_from_start: return PCRE2_NEVER_UTF | PCRE2_ANCHORED;
        case Regex::Kind::text: return PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE;
        default: return PCRE2_UTF | PCRE2_LITERAL;
    }
}

}  // namespace

Regex::Regex(std::string_view expression, Kind kind) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(units(expression), expression.size(), options_of(kind) | PCRE2_AUTO_CALLOUT, &error,
                              &offset, nullptr),
                pcre2_code_free);
    if (!code_) throw Error(Status::bad_file, "{}", error_text(error));
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where the system forbids it, matching is merely slower
}

size_t Regex::compiled_bytes() const {
    size_t bytes = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_SIZE, &bytes);
    return bytes;
}

RegexSearcher::RegexSearcher(const Budget& budget)
    : budget_(budget),
      match_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free),
      context_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
    if (!match_ || !context_) throw std::bad_alloc();
    const auto before_each_item = [](pcre2_callout_block* block, void* self) {
        const auto position = static_cast<int64_t>(block->current_position);
        return static_cast<RegexSearcher*>(self)->spend_step(position) ? 0 : PCRE2_ERROR_MATCHLIMIT;
    };
    pcre2_set_callout(context_.get(), before_each_item, this);
    pcre2_set_match_limit(context_.get(), budget.backtracks_per_search);
    pcre2_set_heap_limit(context_.get(), kMaxHeapKibibytes);
}

bool RegexSearcher::spend_step(int64_t position) {
    const int64_t passed = std::abs(position - std::exchange(position_, position));
    budget_.steps -= 1 + (budget_.counts_characters ? passed : 0);
    return budget_.steps >= 0;
}

std::optional<RegexSearcher::Match> RegexSearcher::find(const Regex& regex, std::string_view subject, size_t start) {
    // Left to itself, every search would validate the rest of the text again.
    const auto search = [&](uint32_t options) {
        return pcre2_match(regex.code_.get(), units(subject), subject.size(), start, options | PCRE2_NO_UTF_CHECK,
                           match_.get(), context_.get());
    };
    int result = --budget_.steps < 0 ? PCRE2_ERROR_MATCHLIMIT : search(0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);  // which backtracks on the heap
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0) throw Error(Status::unsupported, "{}", error_text(result));
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match_.get());
    return Match{range[0], range[1]};
}

}  // namespace kerf
