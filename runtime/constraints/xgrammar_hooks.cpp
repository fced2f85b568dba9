// The functions that XGrammar calls, and that cmake/xgrammar.cmake leaves to kerf.
#include "runtime/constraints/xgrammar_hooks.h"

#include <json_schema_converter.h>
#include <lark_converter.h>
#include <regex_converter.h>
#include <structural_tag.h>
#include <support/logging.h>

namespace kerf {
namespace {

thread_local const std::function<void()>* current_check = nullptr;

[[noreturn]] void not_built() { throw std::logic_error("this part of XGrammar is not built"); }

}  // namespace

CompileWatch::CompileWatch(std::function<void()> check) : check_(std::move(check)) { current_check = &check_; }
CompileWatch::~CompileWatch() { current_check = nullptr; }

}  // namespace kerf

// NOLINTBEGIN(performance-unnecessary-value-param): the signatures are XGrammar's
namespace xgrammar {

void BeforeMask() {
    if (kerf::current_check) (*kerf::current_check)();
}

void LogFatalImpl(const std::string&, int, const std::string& message) { throw std::runtime_error(message); }

// Whatever it warns of also shows in a result, which the caller checks.
void LogMessageImpl(const std::string&, int, int, const std::string&) {}

Grammar JSONSchemaToGrammar(const std::string&, bool, std::optional<int>,
                            std::optional<std::pair<std::string, std::string>>, bool, std::optional<int>, bool,
                            JSONFormat, std::vector<std::string>) {
    kerf::not_built();
}

Grammar LarkToGrammar(const std::string&, const std::optional<TokenizerInfo>&, const std::vector<NamedGrammar>&) {
    kerf::not_built();
}

std::string RegexToEBNF(const std::string&, bool) { kerf::not_built(); }

Result<Grammar, StructuralTagError> StructuralTagToGrammar(const std::string&, const std::optional<TokenizerInfo>&) {
    kerf::not_built();
}

}  // namespace xgrammar
// NOLINTEND(performance-unnecessary-value-param)
