// What a reply is held to.
#pragma once

#include <memory>
#include <string>

#include "base/json.h"

namespace kerf {

namespace constraints {
class Schema;
}

// Tools whose description says `strict` need none of this: their calls are always held to their parameters.
struct Constraint {
    // The answer, which begins where the reasoning ends, is JSON of the schema, or text of the grammar, or else free.
    std::shared_ptr<const constraints::Schema> schema;
    std::string grammar;
    std::string name;  // of either, in errors

    // The reply has calls and no answer. With a `function` it has one, and that is to it.
    bool needs_call = false;
    std::string function;

    // These check what they are given, and throw Status::invalid_argument or Status::unsupported with the place.
    static Constraint of_schema(const Json& schema, const std::string& name);
    static Constraint of_any_object(const std::string& name);
    static Constraint of_grammar(std::string ebnf, const std::string& name);  // whose rule `root` is the answer

    bool holds_answer() const { return schema || !grammar.empty(); }
};

}  // namespace kerf
