#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace kerf::cli {

void pull(Flags& flags) {
    std::string model;
    bool verify = false;
    flags.option("MODEL", "", "org/name[@REVISION][:QUANT] on Hugging Face", text_into(model), true);
    flags.flag("--verify", "Check the cached files too, and fetch those that are damaged", verify);
    flags.parse();
    const LoadLog log = download_log();
    const std::filesystem::path path =
        pull_model(model, log.on_download, hub_settings({}, log), verify ? Verify::yes : Verify::no);
    print(path.string() + "\n");
}

}  // namespace kerf::cli
