// Parses expressions, with Jinja's precedence.
#pragma once

#include <string_view>

#include "runtime/jinja/lexer.h"
#include "runtime/jinja/syntax.h"

namespace kerf::jinja {

class ExpressionParser {
public:
    explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

    // Without `conditional` it stops before an `if`.
    Expression expression(bool conditional = true);

    // An expression, or a tuple of several with commas between them.
    Expression expressions(bool conditional = true);

    // What `set`, `for` and `with` assign to.
    Expression target();

    // The filters at the head of a block, applied to the block's text. With `bare`, the first has no "|" before it.
    Expression block_filters(bool bare);

    Expression variable();
    Expression literal(Value value);

    // Blocks and brackets share one limit.
    Nesting nest() { return {depth_, kMaxNesting, "nesting"}; }

    // Refuses the unknown filters and tests read since the last call, unless they are `guarded` by a condition. Jinja
    // leaves those to fail when reached, so a template may hold a branch meant for another engine.
    void check_names(bool guarded);

private:
    using Kind = Expression::Kind;

    Expression node(Kind kind);
    static void append(Expression& parent, Expression operand);
    void wrap(Expression& operand, Kind kind);

    Expression binary(int lowest_precedence);
    Expression unary(bool with_filters);
    Expression primary();
    Expression bracketed();
    void postfixes(Expression& subject);
    void subscript(Expression& subject);
    void arguments(Expression& call);
    void filter(Expression& subject);
    void test(Expression& subject);

    struct Unknown {
        Kind kind;
        std::string name;
        int line;
    };

    TokenStream& tokens_;
    int depth_ = 0;
    std::vector<Unknown> unknown_;
};

}  // namespace kerf::jinja
