// Reading the members of a quantization config. Errors name the member.
#pragma once

#include <optional>

#include "base/error.h"
#include "base/json.h"

namespace kerf {

// A member that is null counts as absent, and is then an error unless there is a `fallback`.
bool flag_setting(const Json& settings, const char* key, bool fallback);
std::string lowercase_setting(const Json& settings, const char* key, const std::optional<std::string>& fallback = {});
int bits_setting(const Json& settings, const char* key, std::optional<int> fallback = {});

// A positive size, or -1 for "all".
int size_setting(const Json& settings, const char* key, std::optional<int> fallback = {});

struct BlockSize {
    int rows = 1, cols = -1;
};
BlockSize block_setting(const Json& settings, const char* key);

// Settings that are looked through again for each module that they apply to. Refuses them if there are very many.
const Json& few_settings(const Json& settings);

// Neither null nor an empty list, object or string.
bool is_set(const Json& value);

// "quantization_config has `key` `value`, but kerf reads `supported`; ..."
Error unsupported_setting(std::string_view key, std::string_view value, std::string_view supported);

}  // namespace kerf
