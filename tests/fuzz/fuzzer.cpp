// What libFuzzer calls.
#include "tests/fuzz/fuzzer.h"

#include <filesystem>
#include <fstream>

// If the last argument is a folder, or is to become one, the seeds join the corpus in it.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
    const std::filesystem::path corpus = (*argv)[*argc - 1];
    if (corpus.native().starts_with('-') || is_regular_file(corpus)) return 0;
    create_directories(corpus);
    int index = 0;
    for (const std::string& seed : kerf::fuzz::seeds()) {
        kerf::fuzz::parse(seed);
        std::ofstream(corpus / kerf::text("seed-{}", index++), std::ios::binary) << seed;
    }
    KERF_ASSERT(index > 0);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    try {
        kerf::fuzz::parse({data, size});
    } catch (const kerf::Error& error) {
        if (error.status() == kerf::Status::internal) throw;
    }
    return 0;
}
