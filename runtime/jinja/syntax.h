// A parsed template.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/jinja/operators.h"
#include "runtime/jinja/value.h"

namespace kerf::jinja {

struct Expression {
    // With what `operands` holds for each.
    enum class Kind : uint8_t {
        literal,      // nothing; see `value`
        variable,     // nothing; see `name`
        captured,     // nothing: it stands for the text of the block that is being filtered or assigned
        list,         // the items
        tuple,        // the items
        dict,         // keys and values in turn
        attribute,    // the subject; `value` is the attribute's name
        item,         // the subject, the key
        slice,        // the subject, start, stop, step
        call,         // the function, the arguments
        filter,       // the subject, the arguments; see `name`
        test,         // the subject, the arguments; see `name`
        negative,     // the operand
        logical_not,  // the operand
        logical_and,  // left, right
        logical_or,   // left, right
        operation,    // one more than `operators`; more than two only in a chain of comparisons
        conditional,  // the condition, the value if true, the value if false
    };
    Kind kind = Kind::literal;
    int line = 0;
    int height = 1;
    std::vector<Expression> operands;
    std::vector<Operator> operators;
    Value::Items keywords;  // the names of the last arguments; None for a dict of them, passed with **
    std::string name;
    Value value;
};

struct Statement {
    // With what `expressions` and `children` hold for each. A target is a variable, a namespace's attribute or a tuple.
    enum class Kind : uint8_t {
        sequence,   // -; the statements
        output,     // the value; -
        branch,     // the conditions; a body for each, and perhaps one for `else`
        loop,       // target, items, perhaps a condition; the body, perhaps one for `else`
        assign,     // target, value; perhaps a block that the value captures
        filtered,   // the value; the block that it captures
        scope,      // targets and values in turn; the body
        macro,      // variables and their defaults in turn, after the macro's own name; the body
        stop_loop,  // -; -
        next_round  // -; -
    };
    Kind kind = Kind::sequence;
    std::vector<Expression> expressions;
    std::vector<Statement> children;
};

// Counts one level of recursion over the tree while it lives.
class Nesting {
public:
    Nesting(int& depth, int limit, const char* what) : depth_(depth) {
        if (depth == limit) refuse(text("{} deeper than {} levels", what, limit));
        ++depth;
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

private:
    int& depth_;
};

}  // namespace kerf::jinja
