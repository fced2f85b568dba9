#include "cli/wording.h"

#include <algorithm>

#include "base/setting.h"
#include "base/text.h"

namespace kerf::cli {
namespace {

std::string flag_for(Setting which, std::string_view value) {
    if (which == Setting::raw) return "`kerf run --raw`";
    std::string name(which == Setting::context ? "ctx" : name_of(which));
    std::ranges::replace(name, '_', '-');
    return text("--{}{}{}", name, value.empty() ? "" : " ", value);
}

}  // namespace

std::string with_flags(std::string_view message) { return worded(message, flag_for); }

}  // namespace kerf::cli
