// Writing a grammar in XGrammar's EBNF.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "runtime/constraints/pattern.h"

namespace kerf::constraints {

// The text of a sequence, with no | outside parentheses. An empty one matches nothing, not even the empty string.
using Expression = std::string;
using Expressions = std::vector<Expression>;

inline const Expression kNoText = "\"\"";

Expression literal(std::string_view words);
Expression character_class(const CharacterSet& characters);
Expression sequence(const Expressions& parts);
Expression optional(const Expression& part);

// Directly before a literal that begins with none of the characters, XGrammar counts them instead of unrolling them.
Expression run_of(const CharacterSet& characters, Count count);

class Ebnf {
public:
    static constexpr size_t kMaxBytes = 1 << 20;

    // `name` stands for the constraint in errors. The methods throw Status::unsupported if the grammar grows too large.
    explicit Ebnf(std::string name) : name_(std::move(name)) {}

    // A rule that matches any of the options. Equal ones are shared.
    Expression choice(Expressions options);

    // For rules that refer to themselves.
    Expression declare();
    void define(const Expression& rule, Expressions options);

    Expression repeat(const Expression& part, Count count);

    // Any bytes in which none of the literals occurs.
    Expression text_without(const Expressions& literals);

    const std::string& rules() const { return rules_; }

private:
    Expression exactly(const Expression& part, int64_t count);
    Expression up_to(const Expression& part, int64_t count);

    std::string name_, rules_;
    int declared_ = 0;
    std::unordered_map<std::string, Expression> by_body_;
    std::map<std::pair<Expression, int64_t>, Expression> up_to_;
};

}  // namespace kerf::constraints
