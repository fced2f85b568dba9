// Strings, in each of the ways that models write them.
#pragma once

#include "runtime/constraints/ebnf.h"
#include "runtime/constraints/schema.h"

namespace kerf::constraints {

struct StringSyntax {
    // What stands for characters that may not stand for themselves. `lead` is a literal that begins with no plain one.
    struct Escape {
        Expression lead, rest;
        int64_t most_characters = 1;
    };

    Expression open, close;  // literals, and `close` begins with no plain character
    CharacterSet plain;
    std::vector<Escape> escapes;
    Expression free_rest;  // any text, and the end
    bool has_backslashes = false;

    static StringSyntax json(Ebnf& ebnf);
    static StringSyntax qwen_parameter(Ebnf& ebnf);  // from the line end after <parameter=KEY> to </parameter>
    static StringSyntax delimited(Ebnf& ebnf, const Expression& delimiter);
};

Expression string_rule(Ebnf& ebnf, const StringSyntax& syntax, const StringShape& shape);

}  // namespace kerf::constraints
