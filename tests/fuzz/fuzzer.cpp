// What libFuzzer calls.
#include "tests/fuzz/fuzzer.h"

#include <filesystem>
#include <fstream>
#include <span>

#include "tests/fuzz/json_mutator.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

namespace {

std::vector<std::string> words;

// libFuzzer keeps its dictionary to itself, so the file is read again. Words with \x escapes are left to libFuzzer.
void read_words(const char* dictionary) {
    std::ifstream file(dictionary);
    for (std::string line; std::getline(file, line);)
        kerf::fuzz::may_refuse([&] { words.push_back(kerf::Json::parse(line, dictionary).string("a word")); });
}

}  // namespace

// If the last argument is a folder, or is to become one, the seeds join the corpus in it.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
    constexpr std::string_view kDictionaryFlag = "-dict=";
    for (const char* argument : std::span(*argv, *argc))
        if (std::string_view(argument).starts_with(kDictionaryFlag)) read_words(argument + kDictionaryFlag.size());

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
    kerf::fuzz::may_refuse([&] { kerf::fuzz::parse({data, size}); });
    return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
    if (seed % 3 == 0 || size == 0 || *data != '{') return LLVMFuzzerMutate(data, size, max_size);
    try {
        const kerf::Json document = kerf::Json::parse({data, size}, "the input");
        return kerf::fuzz::mutated(document, words, seed).dump().copy(data, max_size);
    } catch (const kerf::Error&) {
        return LLVMFuzzerMutate(data, size, max_size);
    }
}
