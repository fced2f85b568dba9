// Parses a template's statements.
#pragma once

#include "runtime/jinja/lexer.h"
#include "runtime/jinja/syntax.h"

namespace kerf::jinja {

Statement parse_template(TokenStream& tokens);

}  // namespace kerf::jinja
