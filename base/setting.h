// Options that an error or a warning names, as in "raise the context". The library does not know whether its user
// types flags or fills in a struct, so a message holds a reference to the option, and each front end words that.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kerf {

enum class Setting : uint8_t {
    activations,
    allowed_host,
    cache_tokens,
    context,
    cors_origin,
    devices,
    draft,
    draft_tokens,
    expert_rows,
    host,
    image_tokens,
    kv_cache,
    lora,
    memory,
    mmproj,
    parallel,
    port,
    precise,
    quantize,
    queue,
    raw,
    snapshot_memory,
    split,
    split_mode,
};

// As it is spelled above.
std::string_view name_of(Setting which);

// A reference to the option, or to one value of it. It stays whole when its message is quoted in another.
std::string setting(Setting which, std::string_view value = {});

bool starts_with_setting(std::string_view message);

// Replaces each reference by a front end's words for it. `value` is empty if it has none.
using Wording = std::string (*)(Setting which, std::string_view value);
std::string worded(std::string_view message, Wording wording);

}  // namespace kerf
