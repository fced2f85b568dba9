#include "runtime/constraints/constraint.h"

#include "base/utf8.h"
#include "runtime/constraints/ebnf.h"
#include "runtime/constraints/grammar_compiler.h"
#include "runtime/constraints/schema.h"

namespace kerf {

Constraint Constraint::of_schema(const Json& schema, const std::string& name) {
    // OpenAI's wrapping has no keyword in it, so as a schema it would allow anything.
    for (const Json* wrapper : {&schema["json_schema"], &schema})
        if ((*wrapper)["schema"].is_object() && (*wrapper)["name"].is_string() && schema["properties"].is_null())
            return of_schema((*wrapper)["schema"], name);
    return {.schema = std::make_shared<constraints::Schema>(schema, name), .name = name};
}

Constraint Constraint::of_any_object(const std::string& name) {
    return of_schema(Json::Object{{"type", "object"}}, name);
}

Constraint Constraint::of_grammar(std::string ebnf, const std::string& name) {
    constexpr size_t kMaxBytes = constraints::Ebnf::kMaxBytes;
    if (ebnf.size() > kMaxBytes) throw Error(Status::unsupported, "{} has more than {}", name, bytes_text(kMaxBytes));
    if (ebnf.find('\0') != std::string::npos || find_invalid_utf8(ebnf) != std::string::npos)
        throw Error(Status::invalid_argument, "{} is not text in UTF-8", name);
    check_grammar(ebnf, name);
    return {.grammar = std::move(ebnf), .name = name};
}

}  // namespace kerf
