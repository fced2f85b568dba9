#include "runtime/jinja/template.h"

#include "base/error.h"
#include "runtime/jinja/evaluator.h"
#include "runtime/jinja/parser.h"

namespace kerf::jinja {
namespace {

// Runs `stage`, which keeps its argument at the line that it is working on, and says in any error where it arose.
template <class Stage>
auto with_location(const std::string& name, const Stage& stage) {
    int line = 1;
    try {
        return stage(line);
    } catch (const Error& error) {
        throw Error(error.status(), "{}, line {}: {}", name, line, error.what());
    }
}

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
    root_ = with_location(name_, [&](int& line) {
        TokenStream tokens(tokenize(source, line), line);
        return std::make_shared<const Statement>(parse_template(tokens));
    });
}

std::string Template::render(const Json& variables, const RenderOptions& options) const {
    const Budget budget(options.limits);
    return with_location(name_, [&](int& line) { return evaluate_template(*root_, variables, options.now, line); });
}

}  // namespace kerf::jinja
