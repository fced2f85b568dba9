// What each NAME_fuzzer.cpp defines. Fuzzers run in the repository's root, as tests do.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace kerf::fuzz {

// Inputs to start from. `parse` must accept each, or the fuzzer would never get past the first check.
std::vector<std::string> seeds();

// It may refuse the input with an Error. Any other exception is a fault, and so is an Error that is `internal`, which
// is how KERF_ASSERT states what must hold for any input.
void parse(std::string_view input);

// Runs a step that a seed, too, may be refused at. Returns whether it went through.
template <class Step>
bool may_refuse(Step step) {
    try {
        step();
        return true;
    } catch (const Error& error) {
        if (error.status() == Status::internal) throw;
        return false;
    }
}

}  // namespace kerf::fuzz
