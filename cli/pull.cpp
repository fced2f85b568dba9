#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace kerf::cli {

void pull(Flags& flags) {
    std::string model;
    flags.option("MODEL", "", "org/name[:QUANT] on Hugging Face", text_into(model), true);
    flags.parse();
    print(
        with_download_progress([&](const DownloadProgress& progress) { return pull_model(model, progress); }).string() +
        "\n");
}

}  // namespace kerf::cli
