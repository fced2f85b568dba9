// The part of Jinja that chat templates use, with the same output as Python's Jinja2 as transformers sets it up:
// sandboxed and immutable, with trim_blocks, lstrip_blocks, loop controls, and transformers' own functions.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "runtime/jinja/limits.h"

namespace kerf::jinja {

struct Statement;

struct RenderOptions {
    std::optional<std::tm> now;  // for strftime_now; the local time if empty
    Limits limits;
};

// Immutable: cheap to copy, and safe to use from several threads. Every error begins with "`name`, line N: ".
class Template {
public:
    // Throws Status::bad_file for wrong syntax, and Status::unsupported for Jinja outside the subset.
    Template(std::string_view source, std::string name);

    // `variables` is an object. Throws Status::invalid_argument where Python would raise an exception, as the template
    // itself may ask for, and Status::unsupported past a limit.
    std::string render(const Json& variables, const RenderOptions& options = {}) const;

private:
    std::string name_;
    std::shared_ptr<const Statement> root_;
};

}  // namespace kerf::jinja
