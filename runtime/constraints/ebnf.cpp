#include "runtime/constraints/ebnf.h"

#include <algorithm>

#include "base/error.h"

namespace kerf::constraints {
namespace {

constexpr int64_t kMostUnrolled = 16;

std::string escaped(char32_t code) {
    if ((code >= '0' && code <= '9') || (code >= 'a' && code <= 'z') || (code >= 'A' && code <= 'Z'))
        return {static_cast<char>(code)};
    return code <= 0xFFFF ? text("\\u{:04x}", uint32_t{code}) : text("\\U{:08x}", uint32_t{code});
}

std::string listed(const std::vector<CharacterSet::Range>& ranges) {
    std::string written;
    for (const auto& [first, last] : ranges)
        written += first == last ? escaped(first) : escaped(first) + '-' + escaped(last);
    return written;
}

std::string body_of(Expressions options) {
    std::erase(options, "");
    return join(options, " | ");
}

}  // namespace

Expression literal(std::string_view words) {
    Expression written = "\"";
    for (const char byte : words) {
        if (static_cast<uint8_t>(byte) < ' ') {
            written += escaped(byte);
            continue;
        }
        if (byte == '"' || byte == '\\') written += '\\';
        written += byte;
    }
    return written + '"';
}

Expression character_class(const CharacterSet& characters) {
    return characters.empty() ? "" : '[' + listed(characters.ranges()) + ']';
}

Expression sequence(const Expressions& parts) {
    Expression whole;
    for (const Expression& part : parts) {
        if (part.empty()) return "";
        if (part != kNoText) whole += whole.empty() ? part : ' ' + part;
    }
    return whole.empty() ? kNoText : whole;
}

Expression optional(const Expression& part) { return part.empty() || part == kNoText ? kNoText : '(' + part + ")?"; }

Expression run_of(const CharacterSet& characters, Count count) {
    if (count.least > count.most || (characters.empty() && count.least > 0)) return "";
    if (characters.empty() || count.most == 0) return kNoText;
    if (count.contains({})) return character_class(characters) + '*';
    // It counts only a negated class, and that pays only for one that many tokens fall in.
    const bool is_wide = characters.size() > kMostUnrolled || (count.is_bounded() && count.most > 4 * kMostUnrolled);
    return text("{}{{{},{}}}", is_wide ? "[^" + listed(characters.gaps()) + ']' : character_class(characters),
                count.least, count.is_bounded() ? std::to_string(count.most) : "");
}

Expression Ebnf::declare() { return text("kerf.{}", declared_++); }

void Ebnf::define(const Expression& rule, Expressions options) {
    const std::string body = body_of(std::move(options));
    KERF_ASSERT(!body.empty());
    rules_ += text("{} ::= {}\n", rule, body);
    if (rules_.size() > kMaxBytes)
        throw Error(Status::unsupported, "the grammar for {} would have more than {}; simplify it", name_,
                    bytes_text(kMaxBytes));
}

Expression Ebnf::choice(Expressions options) {
    std::string body = body_of(std::move(options));
    const bool is_rule = body.starts_with("kerf.") && body.find_first_of(" *") == std::string::npos;
    if (body.empty() || body == kNoText || is_rule) return body;
    Expression& rule = by_body_[body];
    if (rule.empty()) define(rule = declare(), {body});
    return rule;
}

Expression Ebnf::text_without(const Expressions& literals) {
    return choice({text("TagDispatch(loop_after_dispatch=false, excludes=({}))", join(literals, ", "))});
}

// Large counts are halved, so that both the rules and the parser's live states grow only with their logarithm.
Expression Ebnf::exactly(const Expression& part, int64_t count) {
    if (count <= 1) return count == 0 ? kNoText : part;
    const Expression half = exactly(part, count / 2);
    return choice({sequence({half, half, exactly(part, count % 2)})});
}

Expression Ebnf::up_to(const Expression& part, int64_t count) {
    if (count == 0) return kNoText;
    if (const auto known = up_to_.find({part, count}); known != up_to_.end()) return known->second;
    const int64_t first = count <= kMostUnrolled ? 1 : (count + 1) / 2;
    return up_to_[{part, count}] =
               choice({up_to(part, first - 1), sequence({exactly(part, first), up_to(part, count - first)})});
}

Expression Ebnf::repeat(const Expression& part, Count count) {
    if (count.least > count.most || (part.empty() && count.least > 0)) return "";
    const Expression rule = choice({part});
    if (rule.empty() || rule == kNoText) return kNoText;
    return sequence(
        {exactly(rule, count.least), count.is_bounded() ? up_to(rule, count.most - count.least) : rule + '*'});
}

}  // namespace kerf::constraints
