#include "cli/constraint_flags.h"

#include "base/ascii.h"
#include "base/os/files.h"

namespace kerf::cli {
namespace {

constexpr size_t kMaxFileBytes = size_t{16} << 20;

// llama.cpp's flags of these names take the text itself, so that is taken too.
Constraint read_schema(const std::string& given) {
    const bool is_text = ascii::trim(given).starts_with('{');
    const std::string name = is_text ? "--json-schema" : given;
    return Constraint::of_schema(Json::parse(is_text ? given : read_text_file(given, kMaxFileBytes), name), name);
}

Constraint read_grammar(const std::string& given) {
    const bool is_text = given.find("::=") != std::string::npos;
    return Constraint::of_grammar(is_text ? given : read_text_file(given, kMaxFileBytes),
                                  is_text ? "--grammar" : given);
}

}  // namespace

void ConstraintFlags::declare(Flags& flags) {
    flags.option("--json-schema", "FILE", "Make the answer JSON that fits this schema",
                 [this](const std::string& given) {
                     schema_ = given == "off" ? nullptr : std::make_shared<Constraint>(read_schema(given));
                 });
    flags.flag("--json-object", "Make the answer a JSON object", json_object_);
    flags.option("--grammar", "FILE", "Make the answer fit the rule `root` of this EBNF grammar",
                 [this](const std::string& given) {
                     grammar_ = given == "off" ? nullptr : std::make_shared<Constraint>(read_grammar(given));
                 });
}

void ConstraintFlags::check() const {
    if ((schema_ != nullptr) + (grammar_ != nullptr) + json_object_ > 1)
        throw UsageError("give only one of --json-schema, --json-object and --grammar");
}

std::shared_ptr<const Constraint> ConstraintFlags::constraint() const {
    check();
    if (json_object_) return std::make_shared<Constraint>(Constraint::of_any_object("--json-object"));
    return schema_ ? schema_ : grammar_;
}

}  // namespace kerf::cli
