#include "runtime/jinja/evaluator.h"

#include <unordered_map>

#include "base/json.h"
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/globals.h"
#include "runtime/jinja/objects.h"
#include "runtime/jinja/printing.h"

namespace kerf::jinja {
namespace {

// The template, each round of a loop, each call of a macro, and each block other than `if` has variables of its own.
struct Scope {
    std::shared_ptr<Scope> outer;
    std::unordered_map<std::string_view, Value> variables;
};
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr inside(const ScopePtr& outer) { return std::make_shared<Scope>(Scope{outer}); }

enum class Flow : uint8_t { onward, next_round, stop_loop };

class Evaluator {
public:
    Evaluator(const std::optional<std::tm>& now, int& line) : globals_(now), line_(line) {}

    Flow run(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
        using Kind = Statement::Kind;
        const Nesting nesting = enter();
        switch (statement.kind) {
            case Kind::sequence: return run_sequence(statement, scope, out);
            case Kind::output: out << str(evaluate(statement.expressions[0], *scope)); break;
            case Kind::branch: return run_branch(statement, scope, out);
            case Kind::loop: return run_loop(statement, scope, out);
            case Kind::assign:
            case Kind::filtered: return run_capture(statement, scope, out);
            case Kind::scope: return run_scope(statement, scope, out);
            case Kind::macro: define_macro(statement, scope); break;
            case Kind::stop_loop: return Flow::stop_loop;
            case Kind::next_round: return Flow::next_round;
        }
        return Flow::onward;
    }

private:
    Nesting enter() {
        Budget::spend(1);
        return {depth_, kMaxEvaluationDepth, "recursion"};
    }

    Flow run_sequence(const Statement& sequence, const ScopePtr& scope, TextBuilder& out) {
        for (const Statement& child : sequence.children)
            if (const Flow flow = run(child, scope, out); flow != Flow::onward) return flow;
        return Flow::onward;
    }

    Flow run_branch(const Statement& branch, const ScopePtr& scope, TextBuilder& out) {
        size_t taken = 0;
        while (taken < branch.expressions.size() && !evaluate(branch.expressions[taken], *scope).truthy()) ++taken;
        return taken < branch.children.size() ? run_sequence(branch.children[taken], scope, out) : Flow::onward;
    }

    [[gnu::noinline]] Flow run_loop(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
        const Expression& target = statement.expressions[0];
        const auto loop = std::make_shared<Loop>(evaluate(statement.expressions[1], *scope), [&](const Value& item) {
            if (statement.expressions.size() < 3) return true;
            Scope trial{scope};
            assign(target, item, trial);
            return evaluate(statement.expressions[2], trial).truthy();
        });
        const Value loop_variable = Value::object(loop);
        // Jinja runs `else` unless some round has reached the end of the body.
        bool completed = false;
        while (const std::optional<Value> item = loop->next()) {
            const ScopePtr round = inside(scope);
            round->variables["loop"] = loop_variable;
            assign(target, *item, *round);
            const Flow flow = run_sequence(statement.children[0], round, out);
            if (flow == Flow::stop_loop) break;
            completed = completed || flow == Flow::onward;
        }
        return completed || statement.children.size() < 2 ? Flow::onward
                                                          : run(statement.children[1], inside(scope), out);
    }

    // An assignment or a filter block. Either may take the text of a block.
    [[gnu::noinline]] Flow run_capture(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
        for (const Statement& block : statement.children) {
            TextBuilder captured;
            if (const Flow flow = run(block, inside(scope), captured); flow != Flow::onward) return flow;
            captured_ = captured.take();
        }
        const Value value = evaluate(statement.expressions.back(), *scope);
        if (statement.kind == Statement::Kind::assign) {
            assign(statement.expressions[0], value, *scope);
        } else {
            out << str(value);
        }
        return Flow::onward;
    }

    [[gnu::noinline]] Flow run_scope(const Statement& statement, const ScopePtr& scope, TextBuilder& out) {
        const ScopePtr inner = inside(scope);
        for (size_t i = 0; i < statement.expressions.size(); i += 2)
            assign(statement.expressions[i], evaluate(statement.expressions[i + 1], *scope), *inner);
        return run(statement.children[0], inner, out);
    }

    // The macro sees the variables around its definition. It does not own them, since it is one of them.
    [[gnu::noinline]] void define_macro(const Statement& macro, const ScopePtr& scope) {
        scope->variables[macro.expressions[0].name] =
            Value::function([this, &macro, home = std::weak_ptr(scope)](const Arguments& arguments) {
                if (home.expired()) refuse("calling a macro after the block that defines it has ended");
                const ScopePtr inner = inside(home.lock());
                bind_parameters(macro, arguments, *inner);
                TextBuilder out;
                run(macro.children[0], inner, out);
                return Value(out.take());
            });
    }

    [[gnu::noinline]] void bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope) {
        std::vector<std::string_view> names;
        for (size_t i = 1; i < macro.expressions.size(); i += 2) names.emplace_back(macro.expressions[i].name);
        const std::vector<std::optional<Value>> given = arguments.match(names);
        for (size_t i = 0; i < names.size(); ++i) scope.variables[names[i]] = given[i].value_or(Value());
        for (size_t i = 0; i < names.size(); ++i)
            if (!given[i]) scope.variables[names[i]] = evaluate(macro.expressions[2 * i + 2], scope);
    }

    void assign(const Expression& target, const Value& value, Scope& scope) {
        const Nesting nesting = enter();
        line_ = target.line;
        if (target.kind == Expression::Kind::variable) {
            scope.variables[target.name] = value;
        } else if (target.kind == Expression::Kind::attribute) {
            const auto owner = std::dynamic_pointer_cast<Namespace>(evaluate(target.operands[0], scope).object());
            if (!owner) fail("only a namespace's attributes can be set");
            owner->set(target.value.string(), value);
        } else {
            const Value parts = value.iterate();
            if (parts.items().size() != target.operands.size())
                fail("expected {} values to unpack, but got {}", target.operands.size(), parts.items().size());
            for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.items()[i], scope);
        }
    }

    // Only what needs no operand, or not all of them, is done here: this frame is on the stack once for each level.
    Value evaluate(const Expression& expression, Scope& scope) {
        using Kind = Expression::Kind;
        const Nesting nesting = enter();
        const std::vector<Expression>& operands = expression.operands;
        line_ = expression.line;
        switch (expression.kind) {
            case Kind::literal: return expression.value;
            case Kind::variable: return look_up(expression.name, scope);
            case Kind::captured: return captured_;
            case Kind::conditional: return evaluate(operands[evaluate(operands[0], scope).truthy() ? 1 : 2], scope);
            case Kind::logical_and:
            case Kind::logical_or: {
                Value left = evaluate(operands[0], scope);
                return left.truthy() == (expression.kind == Kind::logical_or) ? left : evaluate(operands[1], scope);
            }
            case Kind::operation: return operate(expression, scope);
            default: break;
        }
        Value::Items values;
        values.reserve(operands.size());
        for (const Expression& operand : operands) values.push_back(evaluate(operand, scope));
        line_ = expression.line;
        return combine(expression, values);
    }

    [[gnu::noinline]] Value operate(const Expression& expression, Scope& scope) {
        Value left = evaluate(expression.operands[0], scope);
        for (size_t i = 0;; ++i) {
            Value right = evaluate(expression.operands[i + 1], scope);
            line_ = expression.line;
            Value result = expression.operators[i](left, right);
            if (i + 1 == expression.operators.size() || !result.truthy()) return result;
            left = std::move(right);
        }
    }

    [[gnu::noinline]] static Value combine(const Expression& expression, Value::Items& values) {
        using Kind = Expression::Kind;
        switch (expression.kind) {
            case Kind::list: return Value::list(std::move(values));
            case Kind::tuple: return Value::tuple(std::move(values));
            case Kind::dict: {
                Value::Members members;
                for (size_t i = 0; i < values.size(); i += 2) members.emplace_back(values[i], values[i + 1]);
                return Value::dict(members);
            }
            case Kind::attribute: return get_attribute(values[0], expression.value);
            case Kind::item: return get_item(values[0], values[1]);
            case Kind::slice: return slice(values[0], values[1], values[2], values[3]);
            case Kind::negative: return negate(values[0]);
            case Kind::logical_not: return !values[0].truthy();
            default: break;
        }
        Arguments arguments;
        auto value = values.end() - std::ssize(expression.keywords);
        arguments.positional.assign(values.begin() + 1, value);
        for (const Value& keyword : expression.keywords) {
            const Value& given = *value++;
            if (keyword.is_none()) {
                Budget::spend(given.members().size());
                arguments.named.insert(arguments.named.end(), given.members().begin(), given.members().end());
            } else {
                arguments.named.emplace_back(keyword, given);
            }
        }
        if (expression.kind == Kind::call) return values[0].call(arguments);
        return (expression.kind == Kind::filter ? require_filter : require_test)(expression.name)(values[0], arguments);
    }

    [[gnu::noinline]] Value look_up(std::string_view name, const Scope& innermost) {
        for (const Scope* scope = &innermost; scope; scope = scope->outer.get())
            if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
        return globals_.find(name);
    }

    Globals globals_;
    int& line_;
    int depth_ = 0;
    Value captured_;
};

}  // namespace

std::string evaluate_template(const Statement& root, const Json& variables, const std::optional<std::tm>& now,
                              int& line) {
    Evaluator evaluator(now, line);
    const ScopePtr scope = inside(nullptr);
    if (!variables.is_null())
        for (const auto& [name, value] : variables.object("a template's variables"))
            scope->variables[name] = Value::from_json(value);
    TextBuilder out;
    evaluator.run(root, scope, out);
    return out.take();
}

}  // namespace kerf::jinja
