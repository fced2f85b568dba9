#include "base/setting.h"

#include <iterator>

#include "base/text.h"

namespace kerf {
namespace {

// U+FDD0 and U+FDD1, which Unicode keeps for a program's internal use. Between them stand a letter for the option, and
// the value.
constexpr std::string_view kOpen = "\xEF\xB7\x90", kClose = "\xEF\xB7\x91";
constexpr char kFirstLetter = 'A';

constexpr std::string_view kNames[] = {
    "activations",     "allowed_host", "cache_tokens", "context",      "cors_origin", "devices", "draft",
    "draft_tokens",    "expert_rows",  "host",         "image_tokens", "kv_cache",    "lora",    "memory",
    "mmproj",          "parallel",     "port",         "precise",      "quantize",    "queue",   "raw",
    "snapshot_memory", "split",        "split_mode"};
static_assert(std::size(kNames) == static_cast<size_t>(Setting::split_mode) + 1);

}  // namespace

std::string_view name_of(Setting which) { return kNames[static_cast<size_t>(which)]; }

std::string setting(Setting which, std::string_view value) {
    return text("{}{}{}{}", kOpen, static_cast<char>(kFirstLetter + static_cast<int>(which)), value, kClose);
}

bool starts_with_setting(std::string_view message) { return message.starts_with(kOpen); }

// A message may have been cut, or quote anything, so what is no whole reference stays as it is.
std::string worded(std::string_view message, Wording wording) {
    std::string out;
    for (size_t close = 0; (close = message.find(kClose)) != message.npos;) {
        const size_t open = message.rfind(kOpen, close), end = close + kClose.size();
        const std::string_view inside =
            open == message.npos ? "" : message.substr(open + kOpen.size(), close - open - kOpen.size());
        const auto index = inside.empty() ? std::size(kNames) : static_cast<size_t>(inside[0] - kFirstLetter);
        if (index < std::size(kNames))
            out.append(message.substr(0, open)).append(wording(static_cast<Setting>(index), inside.substr(1)));
        else
            out.append(message.substr(0, end));
        message.remove_prefix(end);
    }
    return out.append(message);
}

}  // namespace kerf
