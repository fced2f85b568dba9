// Templates come from strangers. These limits are far above what published ones need.
#pragma once

#include <cstddef>

namespace kerf::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxNameBytes = 256;

// Together these keep parsing and rendering within a stack of 256 KiB.
constexpr int kMaxNesting = 64;           // blocks and brackets in the source
constexpr int kMaxChain = 200;            // operators, filters and lookups applied one to the result of another
constexpr int kMaxEvaluationDepth = 300;  // blocks and operations under way at once, through all macro calls
constexpr int kMaxValueDepth = 160;       // lists and dicts within each other

// For one rendering.
struct Limits {
    size_t steps = 50'000'000;                // a step is one operation, one list item or 16 bytes of text
    size_t text_bytes = size_t{64} << 20;     // the output, and any one string
    size_t memory_bytes = size_t{512} << 20;  // all values alive at once
};

}  // namespace kerf::jinja
