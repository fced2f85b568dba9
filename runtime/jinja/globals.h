// The functions that every template may call.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/jinja/value.h"

namespace kerf::jinja {

// It must outlive the values that it gives, since it owns the namespaces.
class Globals {
public:
    explicit Globals(const std::optional<std::tm>& now) : now_(now) {}

    // Undefined if there is no function of that name.
    Value find(std::string_view name);

private:
    Value make_namespace(const Arguments& arguments);
    Value format_now(const Arguments& arguments);

    std::optional<std::tm> now_;
    std::vector<std::shared_ptr<Object>> namespaces_;
};

}  // namespace kerf::jinja
