#include "runtime/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "runtime/jinja/expression_parser.h"

namespace kerf::jinja {
namespace {

using Kind = Statement::Kind;

class Parser {
public:
    explicit Parser(TokenStream& tokens) : tokens_(tokens), read_(tokens) {}

    // Statements up to one of the tags in `ends`, whose name is left unread; without any, up to the end.
    Statement sequence(std::initializer_list<std::string_view> ends) {
        const Nesting nesting = read_.nest();
        Statement result;
        while (tokens_.peek().kind != Token::Kind::end) {
            if (tokens_.accept("{%")) {
                if (std::ranges::count(ends, tokens_.peek().spelling)) return result;
                result.children.push_back(block());
            } else {
                result.children.push_back(output());
            }
        }
        if (!std::empty(ends)) tokens_.unexpected(text("'{}'", *std::rbegin(ends)));
        return result;
    }

private:
    void close_tag(std::string_view closing = "%}") {
        tokens_.expect(closing);
        read_.check_names(in_branch_);
    }

    // Closes the opening tag, and adds the statements up to one of `ends` as a child.
    void add_body(Statement& parent, std::initializer_list<std::string_view> ends) {
        close_tag();
        parent.children.push_back(sequence(ends));
    }

    void add_last_body(Statement& parent, std::string_view end) {
        add_body(parent, {end});
        tokens_.next();
    }

    Statement output() {
        Statement result{Kind::output};
        if (tokens_.accept("{{")) {
            result.expressions.push_back(read_.expressions());
            close_tag("}}");
        } else {
            result.expressions.push_back(read_.literal(tokens_.next().value));
        }
        return result;
    }

    Statement block() {
        const std::string& tag = tokens_.expect_name();
        Statement result;
        if (tag == "if") {
            branch(result);
        } else if (tag == "for") {
            loop(result);
        } else if (tag == "set") {
            assignment(result);
        } else if (tag == "macro") {
            macro(result);
        } else if (tag == "with") {
            scope(result);
        } else if (tag == "filter") {
            result.kind = Kind::filtered;
            result.expressions.push_back(read_.block_filters(true));
            add_last_body(result, "endfilter");
        } else if (tag == "generation") {
            // It marks the assistant's words for training. Here only its scope is left.
            result.kind = Kind::scope;
            add_last_body(result, "endgeneration");
        } else if (tag == "break" || tag == "continue") {
            if (!in_loop_) syntax_error("'{}' is outside a loop", tag);
            result.kind = tag == "break" ? Kind::stop_loop : Kind::next_round;
        } else if (tag.starts_with("end") || tag == "else" || tag == "elif") {
            syntax_error("'{}' does not belong to the open block", tag);
        } else {
            refuse(text("the tag '{}'", tag));
        }
        close_tag();
        return result;
    }

    void branch(Statement& result) {
        result.kind = Kind::branch;
        const bool outer = std::exchange(in_branch_, true);
        do {
            result.expressions.push_back(read_.expressions(false));
            add_body(result, {"elif", "else", "endif"});
        } while (tokens_.accept("elif"));
        if (tokens_.accept("else")) add_body(result, {"endif"});
        tokens_.next();
        in_branch_ = outer;
    }

    void loop(Statement& result) {
        result.kind = Kind::loop;
        result.expressions.push_back(read_.target());
        tokens_.expect("in");
        result.expressions.push_back(read_.expressions(false));
        if (tokens_.accept("if")) result.expressions.push_back(read_.expression());
        if (tokens_.at("recursive")) refuse("recursive loops");
        const bool outer = std::exchange(in_loop_, true);
        add_body(result, {"else", "endfor"});
        in_loop_ = outer;
        if (tokens_.accept("else")) add_body(result, {"endfor"});
        tokens_.next();
    }

    void assignment(Statement& result) {
        result.kind = Kind::assign;
        result.expressions.push_back(read_.target());
        if (tokens_.accept("=")) {
            result.expressions.push_back(read_.expressions());
        } else {
            result.expressions.push_back(read_.block_filters(false));
            add_last_body(result, "endset");
        }
    }

    void scope(Statement& result) {
        result.kind = Kind::scope;
        while (!tokens_.at("%}")) {
            if (!result.expressions.empty()) tokens_.expect(",");
            result.expressions.push_back(read_.target());
            tokens_.expect("=");
            result.expressions.push_back(read_.expression());
        }
        add_last_body(result, "endwith");
    }

    void macro(Statement& result) {
        result.kind = Kind::macro;
        result.expressions.push_back(read_.variable());
        tokens_.expect("(");
        while (!tokens_.accept(")")) {
            if (result.expressions.size() > 1) tokens_.expect(",");
            result.expressions.push_back(read_.variable());
            const std::string reason = text("the argument '{}' is missing", result.expressions.back().name);
            result.expressions.push_back(tokens_.accept("=") ? read_.expression()
                                                             : read_.literal(Value::undefined(reason)));
        }
        const bool outer = std::exchange(in_loop_, false);
        add_last_body(result, "endmacro");
        in_loop_ = outer;
    }

    TokenStream& tokens_;
    ExpressionParser read_;
    bool in_loop_ = false, in_branch_ = false;
};

}  // namespace

Statement parse_template(TokenStream& tokens) { return Parser(tokens).sequence({}); }

}  // namespace kerf::jinja
