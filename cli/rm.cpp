#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "runtime/hub/library.h"

namespace kerf::cli {

void rm(Flags& flags) {
    std::string model;
    flags.option("MODEL", "", "As `kerf list` names it", text_into(model), true);
    flags.parse();
    const Removal removal = remove_model(model, HubSettings::from_environment());
    print(text("removed {}, which freed {}\n", removal.name, bytes_text(removal.freed)));
    if (!removal.others.empty()) note("still in the cache: " + join(removal.others, ", "));
}

}  // namespace kerf::cli
