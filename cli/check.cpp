#include <algorithm>

#include "base/error.h"
#include "cli/check_model.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "models/plan/inventory.h"

namespace kerf::cli {
namespace {

// Those that --devices names, or else every card and the CPU.
std::vector<Device> devices_to_check(const PlanOptions& options) {
    if (options.devices == "auto") {
        std::vector<Device> all = cuda_devices();
        all.push_back(cpu_device(options.threads));
        return all;
    }
    std::vector<Device> named = Inventory(options, cuda_devices).devices;
    for (Device& device : named) device.int8_activations = false;
    return named;
}

}  // namespace

// Each section is printed as it is found, so that a crash leaves those before it.
void check(Flags& flags) {
    Loader loader(flags, /*needs_model=*/false);
    loader.add_options(flags);
    flags.parse();
    if (!loader.name().empty()) loader.model();  // a wrong name should not cost the wait

    std::vector<Device> devices = devices_to_check(loader.options().plan);
    print(text("## kerf {}\n\n{}", KERF_VERSION, describe_devices(devices)));
    std::erase_if(devices, [](const Device& device) { return !device.unusable.empty(); });
    Findings findings = check_devices(devices);
    print(findings.text);
    print(time_devices(devices));
    if (!loader.name().empty()) {
        const Findings of_model = check_model(loader);
        print(of_model.text);
        findings.mismatches.insert(findings.mismatches.end(), of_model.mismatches.begin(), of_model.mismatches.end());
    }
    if (findings.mismatches.empty()) return print("All results match.\n");
    print(text("### Mismatches\n\n- {}\n", join(findings.mismatches, "\n- ")));
    throw Error(Status::device, "not all results match; the report lists which");
}

}  // namespace kerf::cli
