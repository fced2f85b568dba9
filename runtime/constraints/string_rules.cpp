#include "runtime/constraints/string_rules.h"

#include <algorithm>

#include "base/numeric.h"
#include "runtime/constraints/vocabulary.h"

namespace kerf::constraints {
namespace {

constexpr int64_t kLevels = 64;

// XGrammar counts a run of plain characters at no cost, but cannot count on across an escape, and a rule for each
// character would take a pass over the vocabulary for each. So the length that remains after an escape is rounded down
// to one of a few levels, with a rule for each.
class BoundedString {
public:
    BoundedString(Ebnf& ebnf, const StringSyntax& syntax, int64_t most)
        : ebnf_(ebnf), syntax_(syntax), unit_(std::max<int64_t>(ceil_div(most, kLevels), 1)) {}

    Expression rest(Count length) {
        Expressions options = {sequence({run_of(syntax_.plain, length), syntax_.close})};
        for (const StringSyntax::Escape& escape : syntax_.escapes) {
            Count run{.least = std::max<int64_t>(length.least - 1, 0)};
            for (int64_t units = 1, cost = 0; cost < length.most; units += (units + 1) / 2) {
                cost = std::min(units * unit_, length.most);
                run.most = cost - escape.most_characters;
                if (run.least > run.most) continue;
                options.push_back(sequence(
                    {run_of(syntax_.plain, run), escape.lead, escape.rest, level((length.most - cost) / unit_)}));
                run.least = run.most + 1;
            }
        }
        return ebnf_.choice(std::move(options));
    }

private:
    Expression level(int64_t units) {
        if (!levels_.contains(units)) levels_[units] = rest({.most = units * unit_});
        return levels_[units];
    }

    Ebnf& ebnf_;
    const StringSyntax& syntax_;
    const int64_t unit_;
    std::map<int64_t, Expression> levels_;
};

// Those of the characters that are not plain. The rarer ones come only if the set has nothing else.
Expressions escapes_in(const StringSyntax& syntax, const CharacterSet& characters) {
    const CharacterSet others = characters - syntax.plain;
    const CharacterSet usual = others & CharacterSet(syntax.has_backslashes ? U"\"\\\n\r\t" : U"\n");
    const CharacterSet chosen = usual.empty() && (characters & syntax.plain).empty() ? others : usual;
    Expressions options;
    for (const auto& [first, last] : chosen.ranges()) {
        for (char32_t code = first; code <= last; ++code) {
            const std::string raw(1, static_cast<char>(code));
            const std::string quoted = code == '\r' ? R"("\r")" : code == '\t' ? R"("\t")" : Json(raw).dump();
            if (syntax.has_backslashes || code != kMarkupByte)
                options.push_back(literal(syntax.has_backslashes ? quoted.substr(1, quoted.size() - 2) : raw));
        }
    }
    return options;
}

Expression pattern_rule(Ebnf& ebnf, const StringSyntax& syntax, const Pattern& pattern);

Expression repeat_rule(Ebnf& ebnf, const StringSyntax& syntax, const Pattern& part, Count repeats) {
    const CharacterSet plain = part.characters & syntax.plain;
    if (part.kind != Pattern::Kind::character || plain.empty() || repeats.most == 1)
        return ebnf.repeat(pattern_rule(ebnf, syntax, part), repeats);
    if (repeats.is_bounded() || repeats.least > 1) return run_of(plain, repeats);
    // The loop is one rule, so that a token of many characters is decided within it.
    Expressions options = escapes_in(syntax, part.characters);
    options.push_back(character_class(plain));
    const Expression loop = ebnf.declare();
    for (Expression& option : options) option = sequence({option, loop});
    Expressions or_nothing = options;
    or_nothing.push_back(kNoText);
    ebnf.define(loop, std::move(or_nothing));
    return repeats.least == 0 ? loop : ebnf.choice(std::move(options));
}

Expression pattern_rule(Ebnf& ebnf, const StringSyntax& syntax, const Pattern& pattern) {
    if (pattern.kind == Pattern::Kind::repeat) return repeat_rule(ebnf, syntax, pattern.parts[0], pattern.repeats);
    if (pattern.kind == Pattern::Kind::character) {
        Expressions options = escapes_in(syntax, pattern.characters);
        options.push_back(character_class(pattern.characters & syntax.plain));
        return options.size() == 1 ? options[0] : ebnf.choice(std::move(options));
    }
    Expressions parts;
    for (const Pattern& part : pattern.parts) parts.push_back(pattern_rule(ebnf, syntax, part));
    return pattern.kind == Pattern::Kind::choice ? ebnf.choice(std::move(parts)) : sequence(parts);
}

}  // namespace

StringSyntax StringSyntax::json(Ebnf& ebnf) {
    const CharacterSet plain = CharacterSet(' ', CharacterSet::kLast) - CharacterSet(U"\"\\");
    const Expression hex = "[0-9a-fA-F]", quote = literal("\""), backslash = literal("\\");
    const Expression unit = ebnf.choice({
        sequence({"[0-9a-cA-CefEF]", hex, hex, hex}), sequence({"[dD] [0-7]", hex, hex}),
        sequence({"[dD] [89abAB]", hex, hex, literal("\\u"), "[dD] [c-fC-F]", hex, hex}),  // surrogates come in pairs
    });
    const Expression escaped =
        ebnf.choice({character_class(CharacterSet(U"\"\\/bfnrt")), sequence({literal("u"), unit})});
    const Expression rest = ebnf.declare();
    ebnf.define(rest, {quote, sequence({character_class(plain), rest}), sequence({backslash, escaped, rest})});
    return {.open = quote,
            .close = quote,
            .plain = plain,
            .escapes = {{.lead = backslash, .rest = escaped}},
            .free_rest = rest,
            .has_backslashes = true};
}

// Nothing is escaped, so a value must not hold what the parser would take for its end. Where the length is bounded,
// the letters after a bracket make sure of that.
StringSyntax StringSyntax::qwen_parameter(Ebnf& ebnf) {
    const Expression no_tag = ebnf.choice(
        {"[ =!?0-9A-Za-oq-z]", R"("p" [>r ])", R"("/" [A-Za-oq-su-z])", R"("/p" [>r])", R"("/t" [a-np-z])"});
    const Expression any_text = ebnf.text_without(
        {literal({&kMarkupByte, 1}), literal("</parameter>"), literal("\n<parameter="), literal("</tool_call>")});
    return {.open = literal("\n"),
            .close = literal("\n</parameter>"),
            .plain = CharacterSet::all() - CharacterSet(U"\n<") - CharacterSet(kMarkupByte, kMarkupByte),
            .escapes = {{.lead = literal("\n"), .rest = kNoText},
                        {.lead = literal("<"), .rest = no_tag, .most_characters = 4}},
            .free_rest = sequence({any_text, literal("</parameter>")})};
}

StringSyntax StringSyntax::delimited(Ebnf& ebnf, const Expression& delimiter) {
    return {.open = delimiter,
            .close = delimiter,
            .plain = CharacterSet::all() - CharacterSet(kMarkupByte, kMarkupByte),
            .free_rest = sequence({ebnf.text_without({literal({&kMarkupByte, 1})}), delimiter})};
}

Expression string_rule(Ebnf& ebnf, const StringSyntax& syntax, const StringShape& shape) {
    Expressions options;
    if (shape.pattern) {
        options.push_back(sequence({pattern_rule(ebnf, syntax, *shape.pattern), syntax.close}));
    } else if (shape.is_free()) {
        options.push_back(syntax.free_rest);
    } else if (shape.length.is_bounded()) {
        options.push_back(BoundedString(ebnf, syntax, shape.length.most).rest(shape.length));
    } else {
        options.push_back(sequence({run_of(syntax.plain, shape.length), syntax.close}));
        for (const StringSyntax::Escape& escape : syntax.escapes) {
            // A parameter's last line end is markup, and does not count.
            const int64_t before = shape.length.least - (escape.rest == kNoText ? 0 : 1);
            options.push_back(
                sequence({run_of(syntax.plain, {.least = before}), escape.lead, escape.rest, syntax.free_rest}));
        }
    }
    return ebnf.choice({sequence({syntax.open, ebnf.choice(std::move(options))})});
}

}  // namespace kerf::constraints
