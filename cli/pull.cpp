#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace kerf::cli {

void pull(Flags& flags) {
    std::string model;
    flags.option("MODEL", "", "org/name[:QUANT] on Hugging Face", text_into(model), true);
    flags.parse();
    const std::filesystem::path path = pull_model(model, download_progress());
    print(path.string() + "\n");
}

}  // namespace kerf::cli
