#pragma once

#include "cli/flags.h"
#include "runtime/constraints/constraint.h"

namespace kerf::cli {

// --json-schema, --json-object and --grammar. A file is read and checked when the flags are parsed, before the long
// load.
class ConstraintFlags {
public:
    void declare(Flags& flags);

    // Both throw UsageError if several were given. The constraint is null if none was.
    void check() const;
    std::shared_ptr<const Constraint> constraint() const;

private:
    std::shared_ptr<const Constraint> schema_, grammar_;
    bool json_object_ = false;
};

}  // namespace kerf::cli
