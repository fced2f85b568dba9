// The part of `kerf check` that needs no model.
#pragma once

#include "ggml/multi/split_program.h"

namespace kerf::cli {

// Some sections of the report, in Markdown.
struct Findings {
    std::string text;
    std::vector<std::string> mismatches;
};

// The first row is the heading.
std::string markdown_table(const std::vector<std::vector<std::string>>& rows);

std::string describe_devices(const std::vector<Device>& devices);

// Every family of kernels on each device, and the link from the first card to each other one.
Findings check_devices(const std::vector<Device>& devices, const Compiler& compiler = compile);

std::string time_devices(const std::vector<Device>& devices);

}  // namespace kerf::cli
