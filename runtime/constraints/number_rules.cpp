#include "runtime/constraints/number_rules.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace kerf::constraints {
namespace {

// Digits before the point and after it, so that no number goes on for ever.
constexpr size_t kWholeDigits = 30, kWholeDigitsWithStep = 15, kDecimals = 17;

bool is_all(std::string_view digits, char digit) { return digits.find_first_not_of(digit) == digits.npos; }

// The digits of a magnitude, with no point and that many decimals. For a double they begin the shortest spelling that
// is read back as it, so whatever is spelled beyond a bound is also read as beyond it.
std::string fixed_point(long double magnitude, size_t decimals, bool rounds_up) {
    std::array<char, 400> buffer{};
    char *const first = buffer.data(), *const last = first + buffer.size();
    const bool is_integer = magnitude == std::trunc(magnitude) && magnitude < 0x1p64;
    const std::string_view spelled(
        first, is_integer ? std::to_chars(first, last, static_cast<uint64_t>(magnitude)).ptr
                          : std::to_chars(first, last, static_cast<double>(magnitude), std::chars_format::fixed).ptr);
    const size_t point = std::min(spelled.find('.'), spelled.size());
    const std::string_view fraction = spelled.substr(std::min(point + 1, spelled.size()));
    std::string digits = std::string(spelled.substr(0, point)).append(fraction);
    digits.resize(point + decimals, '0');
    if (!rounds_up || fraction.size() <= decimals) return digits;
    for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
        if ((*digit)++ != '9') return digits;
        *digit = '0';
    }
    return '1' + digits;
}

// Writes an automaton whose state is what remains of each bound's digits, and the remainder so far.
class Magnitudes {
public:
    Magnitudes(Ebnf& ebnf, const NumberShape& shape)
        : ebnf_(ebnf), step_(std::max<int64_t>(shape.step, 1)), decimals_(shape.step ? shape.decimals : kDecimals) {}

    Expression between(long double least, long double most) {
        const size_t longest = step_ > 1 ? kWholeDigitsWithStep : kWholeDigits;
        const long double ceiling = std::pow(10.0L, longest);
        if (least > most || least >= ceiling) return "";
        const std::string low = fixed_point(least, decimals_, true);
        const std::string high =
            most >= ceiling ? std::string(longest + decimals_, '9') : fixed_point(most, decimals_, false);
        Expressions options;
        for (size_t size = low.size(); size <= high.size(); ++size) {
            const std::string from = size == low.size() ? low : '1' + std::string(size - 1, '0');
            if (step_ == 1 && size > low.size() && size < high.size()) {
                options.push_back(
                    sequence({"[1-9]", any_digits(size - 1 - decimals_, high.size() - 2 - decimals_), fraction()}));
                size = high.size() - 1;
            } else if (const std::string to = size == high.size() ? high : std::string(size, '9'); from <= to) {
                options.push_back(digits(from, to, 0));
            }
        }
        return ebnf_.choice(std::move(options));
    }

private:
    static Expression any_digits(size_t least, size_t most) {
        return run_of({'0', '9'}, {static_cast<int64_t>(least), static_cast<int64_t>(most)});
    }

    Expression fraction() const { return optional(sequence({literal("."), any_digits(1, decimals_)})); }

    // Decimals that are left out count as zeros.
    bool may_end(std::string_view low, int64_t remainder) const {
        for (size_t i = 0; i < low.size(); ++i) remainder = remainder * 10 % step_;
        return low.size() <= decimals_ && is_all(low, '0') && remainder == 0;
    }

    Expression digits(const std::string& low, const std::string& high, int64_t remainder) {
        const size_t left = low.size();
        if (step_ == 1 && is_all(low, '0') && is_all(high, '9'))
            return left < decimals_ ? any_digits(0, left)
                                    : sequence({any_digits(left - decimals_, left - decimals_), fraction()});
        const std::string state = text("{} {} {}", low, high, remainder);
        if (const auto known = known_.find(state); known != known_.end()) return known->second;

        std::map<Expression, CharacterSet> by_sequel;
        for (char digit = left ? low[0] : '9'; left && digit <= high[0]; ++digit) {
            CharacterSet& leading = by_sequel[digits(digit == low[0] ? low.substr(1) : std::string(left - 1, '0'),
                                                     digit == high[0] ? high.substr(1) : std::string(left - 1, '9'),
                                                     (remainder * 10 + digit - '0') % step_)];
            leading = leading | CharacterSet(digit, digit);
        }
        Expressions options = {may_end(low, remainder) ? kNoText : ""};
        for (const auto& [sequel, leading] : by_sequel)
            options.push_back(sequence({left == decimals_ ? literal(".") : kNoText, character_class(leading), sequel}));
        return known_[state] = ebnf_.choice(std::move(options));
    }

    Ebnf& ebnf_;
    const int64_t step_;
    const size_t decimals_;
    std::unordered_map<std::string, Expression> known_;
};

}  // namespace

Expression number_rule(Ebnf& ebnf, const NumberShape& shape) {
    Magnitudes magnitudes(ebnf, shape);
    const Expression negative = shape.low < 0 ? magnitudes.between(shape.high < 0 ? -shape.high : 0, -shape.low) : "";
    Expression plain = ebnf.choice(
        {sequence({literal("-"), negative}), magnitudes.between(shape.low > 0 ? shape.low : 0, shape.high)});
    if (shape.step || shape.is_bounded()) return plain;
    return ebnf.choice(
        {sequence({plain, optional("[eE] [+-]? [0-9] [0-9]?")})});  // with three digits it could overflow
}

}  // namespace kerf::constraints
