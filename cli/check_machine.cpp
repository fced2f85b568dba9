#include "cli/check_machine.h"

#include <algorithm>

#include "base/error.h"
#include "ggml/check/kernel_checks.h"
#include "ggml/check/timing.h"

namespace kerf::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string name_with_bits(const Device& device) {
    if (device.kind != Device::cuda) return device.name();
    return text("{}, {} bits", device.name(), device.int8_activations ? 8 : 16);
}

// A card counts twice: with activations in 16 bits, and in 8.
std::vector<Device> in_each_mode(const std::vector<Device>& devices) {
    std::vector<Device> all;
    for (Device device : devices) {
        all.push_back(device);
        device.int8_activations = true;
        if (device.kind == Device::cuda) all.push_back(device);
    }
    return all;
}

std::string cell_of(const Deviation& deviation, const std::string& subject, Findings& findings) {
    if (deviation.passes()) return text("{:.1e}", deviation.error);
    const std::string cause = deviation.failure.empty() ? text("an error of {:.1e}, where {:.1e} is allowed",
                                                               deviation.error, deviation.tolerance)
                                                        : deviation.failure;
    findings.mismatches.push_back(text("{}: {}", subject, cause));
    return "**wrong**";
}

void add_kernels(const std::vector<Device>& devices, const Compiler& compiler, Findings& findings) {
    Rows rows = {{"Kernels"}};
    for (const Device& device : devices) rows[0].push_back(name_with_bits(device));
    for (const KernelCheck& check : check_kernels(devices, compiler)) {
        std::vector<std::string> row = {check.family};
        for (const Deviation& deviation : check.by_device)
            row.push_back(cell_of(deviation, text("{} on {}", check.family, rows[0][row.size()]), findings));
        rows.push_back(std::move(row));
    }
    findings.text += "### Relative error against the scalar kernels\n\n" + markdown_table(rows);
}

void add_links(std::vector<Device> cards, const Compiler& compiler, Findings& findings) {
    std::erase_if(cards, [](const Device& device) { return device.kind != Device::cuda; });
    if (cards.size() < 2) return;
    Rows rows = {{"Cards", "Relative error", "A token's sum, us", "Long sums, GB/s", "Notes"}};
    for (const Device& other : std::span(cards).subspan(1)) {
        const LinkCheck check = check_link(cards[0], other, compiler);
        const std::string names = names_of({cards[0], other});
        rows.push_back({names, cell_of(check.deviation, "the link of " + names, findings),
                        text("{:.1f}", 1e6 * check.token_seconds), text("{:.1f}", check.bytes_per_second / 1e9),
                        join(check.warnings, "; ")});
    }
    findings.text += "### Links\n\n" + markdown_table(rows);
}

}  // namespace

std::string markdown_table(const Rows& rows) {
    const auto line = [](const std::vector<std::string>& cells) { return "| " + join(cells, " | ") + " |\n"; };
    std::string table = line(rows[0]) + line(std::vector<std::string>(rows[0].size(), "---"));
    for (const std::vector<std::string>& row : std::span(rows).subspan(1)) table += line(row);
    return table + "\n";
}

std::string describe_devices(const std::vector<Device>& devices) {
    Rows rows = {{"Device", "Model", "Kernels", "Free", "Reads, GB/s", "f16, TFLOPS", "int8, TOPS", "Link, GB/s"}};
    for (const Device& device : devices) {
        const std::string kernels =
            !device.unusable.empty() ? "cannot be used: " + device.unusable
            : device.kind == Device::cuda
                ? text("sm_{}{}", device.architecture, device.watchdog ? ", with a display" : "")
                : text("{}, {} threads", device.instruction_set, device.threads);
        std::vector<std::string>& row = rows.emplace_back();
        row = {device.name(), device.model, kernels, bytes_text(device.free_bytes)};
        const Speeds& speeds = device.speeds;
        for (const double figure : {speeds.memory / 1e9, speeds.f16 / 0.5e12, speeds.int8 / 0.5e12, speeds.link / 1e9})
            row.push_back(speeds.timed ? text("{:.1f}", figure) : "");
    }
    return markdown_table(rows);
}

Findings check_devices(const std::vector<Device>& devices, const Compiler& compiler) {
    Findings findings;
    add_kernels(in_each_mode(devices), compiler, findings);
    add_links(devices, compiler, findings);
    return findings;
}

std::string time_devices(const std::vector<Device>& devices) {
    Rows rows = {{"Device", "Tokens", "Weights, GB/s", "TFLOPS"}};
    for (const Device& device : in_each_mode(devices)) {
        std::vector<int> steps = {1, 4, 16, 64};
        if (device.kind == Device::cuda) steps.insert(steps.end(), {256, 2048});
        if (device.int8_activations) std::erase_if(steps, [](int tokens) { return tokens <= kMostUnroundedTokens; });
        try {
            for (const StepSpeed& speed : time_products(device, steps))
                rows.push_back({name_with_bits(device), std::to_string(speed.tokens),
                                text("{:.1f}", speed.bytes_per_second / 1e9),
                                text("{:.2f}", speed.multiply_adds_per_second / 0.5e12)});
        } catch (const Error& error) {
            rows.push_back({name_with_bits(device), error.what(), "", ""});
        }
    }
    return "### Products with Q4_K weights, by the size of the step\n\n" + markdown_table(rows);
}

}  // namespace kerf::cli
