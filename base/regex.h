// Regular expressions that come with a model, on PCRE2, with a bound on the work that searches may take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_context_8;
struct pcre2_real_match_data_8;

namespace kerf {

class Regex {
public:
    enum class Kind : uint8_t {
        bytes,
        bytes_from_start,
        text,  // for valid UTF-8 alone; classes are Unicode's, and ^ and $ match at every line
        literal_text,
    };

    // Throws Status::bad_file with the bare reason, for the caller to say whose expression it was.
    Regex(std::string_view expression, Kind kind);

    size_t compiled_bytes() const;

private:
    friend class RegexSearcher;

    std::shared_ptr<pcre2_real_code_8> code_;
};

// Searches that share a budget. PCRE2's own limit starts afresh with each search.
class RegexSearcher {
public:
    struct Budget {
        int64_t steps = 0;               // a step is a search, or trying one item of an expression
        bool counts_characters = false;  // and each byte passed over, which matters where subjects are long
        uint32_t backtracks_per_search = UINT32_MAX;
    };
    struct Match {
        size_t begin, end;
    };

    explicit RegexSearcher(const Budget& budget);
    RegexSearcher(const RegexSearcher&) = delete;
    RegexSearcher& operator=(const RegexSearcher&) = delete;

    // The first match from `start` on. Over budget, throws Status::unsupported with the bare reason.
    std::optional<Match> find(const Regex& regex, std::string_view subject, size_t start = 0);

    int64_t steps_left() const { return budget_.steps; }

private:
    bool spend_step(int64_t position);

    Budget budget_;
    int64_t position_ = 0;
    std::shared_ptr<pcre2_real_match_data_8> match_;
    std::shared_ptr<pcre2_real_match_context_8> context_;
};

}  // namespace kerf
