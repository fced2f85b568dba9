#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "ggml/exec/device.h"

namespace kerf::cli {

void devices(Flags& flags) {
    flags.parse();
    std::vector<std::vector<std::string>> rows = {{"device", "model", "free", "kernels"}};
    for (const Device& card : cuda_devices()) {
        if (card.unusable.empty()) {
            rows.push_back({card.name(), card.model,
                            text("{} of {}", bytes_text(card.free_bytes), bytes_text(card.total_bytes)),
                            text("sm_{}, {} multiprocessors{}", card.architecture, card.multiprocessors,
                                 card.dependent_launch ? ", dependent launch" : "")});
        } else {
            rows.push_back({card.name(), card.model, "", "cannot be used: " + card.unusable});
        }
    }
    const Device cpu = cpu_device();
    rows.push_back(
        {cpu.name(), cpu.model, bytes_text(cpu.free_bytes), text("{}, {} threads", cpu.instruction_set, cpu.threads)});
    print(table(rows));
}

}  // namespace kerf::cli
