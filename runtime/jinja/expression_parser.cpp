#include "runtime/jinja/expression_parser.h"

#include <algorithm>

#include "runtime/jinja/builtins.h"

namespace kerf::jinja {
namespace {

constexpr int kOr = 1, kAnd = 2, kNot = 3, kComparison = 4;

// Of a binary operator; 0 for anything else. All associate to the left, ** too.
int precedence(std::string_view spelling) {
    static constexpr std::pair<std::string_view, int> levels[] = {{"or", kOr},
                                                                  {"and", kAnd},
                                                                  {"==", kComparison},
                                                                  {"!=", kComparison},
                                                                  {"<", kComparison},
                                                                  {"<=", kComparison},
                                                                  {">", kComparison},
                                                                  {">=", kComparison},
                                                                  {"in", kComparison},
                                                                  {"not in", kComparison},
                                                                  {"+", 5},
                                                                  {"-", 5},
                                                                  {"~", 6},
                                                                  {"*", 7},
                                                                  {"/", 7},
                                                                  {"//", 7},
                                                                  {"%", 7},
                                                                  {"**", 8}};
    const auto* found = std::ranges::find(levels, spelling, &std::pair<std::string_view, int>::first);
    return found == std::end(levels) ? 0 : found->second;
}

}  // namespace

Expression ExpressionParser::node(Kind kind) { return {.kind = kind, .line = tokens_.peek().line}; }

void ExpressionParser::append(Expression& parent, Expression operand) {
    if (operand.height == kMaxChain) refuse(text("more than {} operations in a row", kMaxChain));
    parent.height = std::max(parent.height, operand.height + 1);
    parent.operands.push_back(std::move(operand));
}

// Puts a new node in the place of `operand`, which becomes its first operand.
void ExpressionParser::wrap(Expression& operand, Kind kind) {
    Expression parent = node(kind);
    append(parent, std::move(operand));
    operand = std::move(parent);
}

Expression ExpressionParser::literal(Value value) {
    Expression result = node(Kind::literal);
    result.value = std::move(value);
    return result;
}

Expression ExpressionParser::variable() {
    Expression result = node(Kind::variable);
    result.name = tokens_.expect_name();
    return result;
}

Expression ExpressionParser::expression(bool conditional) {
    const Nesting nesting = nest();
    const size_t unknown_before = unknown_.size();
    Expression result = binary(kOr);
    while (conditional && tokens_.accept("if")) {
        Expression choice = binary(kOr);
        wrap(choice, Kind::conditional);
        append(choice, std::move(result));
        append(choice, tokens_.accept("else") ? expression() : literal(Value::undefined("an `if` has no `else`")));
        result = std::move(choice);
        unknown_.resize(unknown_before);
    }
    return result;
}

Expression ExpressionParser::expressions(bool conditional) {
    Expression result = expression(conditional);
    if (tokens_.at(",")) wrap(result, Kind::tuple);
    while (tokens_.accept(",") && !tokens_.at("}}") && !tokens_.at("%}") && !tokens_.at(")"))
        append(result, expression(conditional));
    return result;
}

Expression ExpressionParser::target() {
    const auto single = [&] {
        const Nesting nesting = nest();
        const bool bracketed = tokens_.accept("(");
        Expression result = bracketed ? target() : variable();
        if (bracketed) {
            tokens_.expect(")");
        } else if (tokens_.accept(".")) {
            wrap(result, Kind::attribute);
            result.value = tokens_.expect_name();
        }
        return result;
    };
    Expression result = single();
    if (tokens_.at(",")) wrap(result, Kind::tuple);
    while (tokens_.accept(",") && !tokens_.at(")")) append(result, single());
    return result;
}

Expression ExpressionParser::block_filters(bool bare) {
    Expression result = node(Kind::captured);
    if (bare) filter(result);
    while (tokens_.accept("|")) filter(result);
    return result;
}

void ExpressionParser::check_names(bool guarded) {
    if (!guarded && !unknown_.empty()) {
        tokens_.blame(unknown_[0].line);
        (unknown_[0].kind == Kind::filter ? require_filter : require_test)(unknown_[0].name);
    }
    unknown_.clear();
}

Expression ExpressionParser::binary(int lowest_precedence) {
    Expression left;
    if (lowest_precedence <= kNot && tokens_.accept("not")) {
        const Nesting nesting = nest();
        left = binary(kNot);
        wrap(left, Kind::logical_not);
    } else {
        left = unary(true);
    }
    for (int previous = 0;;) {
        const bool not_in = tokens_.at("not") && tokens_.at("in", 1);
        const std::string_view spelling = not_in ? std::string_view("not in") : tokens_.peek().spelling;
        const int level = precedence(spelling);
        if (level < lowest_precedence) return left;
        // `a < b < c` is one node, which evaluates b once.
        if (level != kComparison || previous != kComparison)
            wrap(left, level == kOr ? Kind::logical_or : level == kAnd ? Kind::logical_and : Kind::operation);
        if (level >= kComparison) left.operators.push_back(find_operator(spelling));
        tokens_.next();
        if (not_in) tokens_.next();
        const Nesting nesting = nest();
        append(left, binary(level + 1));
        previous = level;
    }
}

Expression ExpressionParser::unary(bool with_filters) {
    Expression result;
    if (const bool minus = tokens_.accept("-"); minus || tokens_.accept("+")) {
        const Nesting nesting = nest();
        result = unary(false);
        wrap(result, Kind::negative);
        if (!minus) wrap(result, Kind::negative);  // a plus sign also insists on a number
    } else {
        result = primary();
    }
    postfixes(result);
    while (with_filters) {
        if (tokens_.accept("|")) {
            filter(result);
        } else if (tokens_.accept("is")) {
            test(result);
        } else {
            break;
        }
    }
    return result;
}

Expression ExpressionParser::primary() {
    if (tokens_.accept("true") || tokens_.accept("True")) return literal(true);
    if (tokens_.accept("false") || tokens_.accept("False")) return literal(false);
    if (tokens_.accept("none") || tokens_.accept("None")) return literal(nullptr);
    if (tokens_.peek().kind == Token::Kind::name) return variable();
    if (tokens_.peek().kind != Token::Kind::literal) return bracketed();
    if (!tokens_.peek().value.is_string()) return literal(tokens_.next().value);
    std::string joined;
    while (tokens_.peek().value.is_string()) joined += tokens_.next().value.string();
    return literal(std::move(joined));
}

Expression ExpressionParser::bracketed() {
    if (tokens_.accept("(")) {
        Expression inner = tokens_.at(")") ? node(Kind::tuple) : expressions();
        tokens_.expect(")");
        return inner;
    }
    const bool is_dict = tokens_.accept("{");
    if (!is_dict && !tokens_.accept("[")) tokens_.unexpected("an expression");
    const std::string_view closing = is_dict ? "}" : "]";
    Expression result = node(is_dict ? Kind::dict : Kind::list);
    while (!tokens_.at(closing)) {
        append(result, expression());
        if (is_dict) {
            tokens_.expect(":");
            append(result, expression());
        }
        if (!tokens_.accept(",")) break;
    }
    tokens_.expect(closing);
    return result;
}

void ExpressionParser::postfixes(Expression& subject) {
    while (true) {
        if (tokens_.accept(".")) {
            const bool is_index = tokens_.peek().value.is_whole();
            wrap(subject, Kind::attribute);
            subject.value = is_index ? tokens_.next().value : Value(tokens_.expect_name());
        } else if (tokens_.accept("[")) {
            subscript(subject);
        } else if (tokens_.at("(")) {
            wrap(subject, Kind::call);
            arguments(subject);
        } else {
            return;
        }
    }
}

void ExpressionParser::subscript(Expression& subject) {
    wrap(subject, Kind::item);
    append(subject, tokens_.at(":") ? literal(nullptr) : expression());
    if (tokens_.at(":")) {
        subject.kind = Kind::slice;
        for (int bound = 0; bound < 2; ++bound)
            append(subject,
                   tokens_.accept(":") && !tokens_.at(":") && !tokens_.at("]") ? expression() : literal(nullptr));
    }
    tokens_.expect("]");
}

void ExpressionParser::arguments(Expression& call) {
    tokens_.expect("(");
    while (!tokens_.at(")")) {
        if (tokens_.at("*")) refuse("passing arguments with '*'");
        if (tokens_.accept("**")) {
            call.keywords.emplace_back(nullptr);
        } else if (tokens_.at("=", 1)) {
            call.keywords.emplace_back(tokens_.expect_name());
            tokens_.next();
        } else if (!call.keywords.empty()) {
            syntax_error("an argument without a name follows one with a name");
        }
        append(call, expression());
        if (!tokens_.accept(",")) break;
    }
    tokens_.expect(")");
}

void ExpressionParser::filter(Expression& subject) {
    wrap(subject, Kind::filter);
    subject.name = tokens_.expect_name();
    if (!find_filter(subject.name)) unknown_.push_back({subject.kind, subject.name, subject.line});
    if (tokens_.at("(")) arguments(subject);
}

void ExpressionParser::test(Expression& subject) {
    const bool negated = tokens_.accept("not");
    wrap(subject, Kind::test);
    subject.name = tokens_.expect_name();
    if (!find_test(subject.name)) unknown_.push_back({subject.kind, subject.name, subject.line});
    const Token::Kind following = tokens_.peek().kind;
    if (tokens_.at("(")) {
        arguments(subject);
    } else if (following == Token::Kind::literal || tokens_.at("[") || tokens_.at("{") ||
               (following == Token::Kind::name && !tokens_.at("else") && !tokens_.at("or") && !tokens_.at("and"))) {
        append(subject, unary(false));  // one argument needs no brackets
    }
    if (negated) wrap(subject, Kind::logical_not);
}

}  // namespace kerf::jinja
