#include <algorithm>
#include <locale>
#include <map>

#include "base/os/files.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// From the top down.
constexpr std::string_view kLayers[] = {"main.cpp", "cli/",   "server/", "runtime/",
                                        "models/",  "quant/", "ggml/",   "base/"};

struct Include {
    std::string file, header;
    bool quoted;
};

size_t depth(std::string_view path) {
    return std::ranges::find_if(kLayers, [&](auto layer) { return path.starts_with(layer); }) - std::begin(kLayers);
}

std::vector<fs::path> all_files() {
    std::vector<fs::path> files = {kLayers[0]};
    for (const std::string_view folder : std::span(kLayers).subspan(1))
        for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
            if (entry.is_regular_file()) files.push_back(entry);
    return files;
}

std::vector<Include> all_includes() {
    const std::vector<fs::path> files = all_files();
    std::vector<Include> includes;
    for (const fs::path& file : files) {
        for (std::string& line : split(read_text_file(file), '\n')) {
            std::erase(line, ' ');
            constexpr size_t kName = sizeof "#include";  // after the opening quote
            if (line.starts_with("#include"))
                includes.push_back(
                    {file, line.substr(kName, line.find_first_of("\">", kName) - kName), line[kName - 1] == '"'});
        }
    }
    EXPECT_GT(includes.size(), files.size());
    return includes;
}

TEST(Layering, EachPartIncludesOnlyThoseBelowItByTheirPathsFromTheRoot) {
    for (const auto& [file, header, quoted] : all_includes()) {
        if (!quoted && !fs::is_regular_file(header)) continue;
        const bool in_a_layer =
            fs::exists(header) && depth(header) < std::size(kLayers) && !test::mentions(header, {".."});
        EXPECT_TRUE(in_a_layer && depth(header) >= depth(file)) << file << " includes " << header;
    }
}

TEST(Layering, OnlyTheCudaBackendIncludesCudaHeaders) {
    for (const auto& [file, header, quoted] : all_includes()) {
        const bool cuda = header.starts_with("cuda") || header.starts_with("cublas") || header.ends_with(".cuh");
        EXPECT_TRUE(!cuda || file.starts_with("ggml/cuda/")) << file << " includes " << header;
    }
}

TEST(Layering, OneFileAloneKnowsTheTunedBackends) {
    for (const auto& [file, header, quoted] : all_includes()) {
        for (const char* backend : {"ggml/cpu/", "ggml/cuda/"}) {
            const bool from_outside = header.starts_with(backend) && !file.starts_with(backend);
            EXPECT_TRUE(!from_outside || file == "ggml/backends.cpp") << file << " includes " << header;
        }
    }
}

// A message refers to an option with setting(), so that a C host is never told to type a flag.
TEST(Layering, OnlyTheCommandLineSpellsFlags) {
    for (const fs::path& file : all_files()) {
        if (depth(file.string()) <= depth("cli/") || file.extension() == ".txt") continue;
        for (const std::string& line : split(read_text_file(file), '\n')) {
            const std::vector<std::string> parts = split(line, '"');
            for (size_t quoted = 1; quoted < parts.size(); quoted += 2) {
                const std::string words = " " + parts[quoted] + " ";
                const size_t dashes = words.find(" --");
                EXPECT_TRUE(dashes == words.npos || !std::islower(words[dashes + 3], std::locale::classic()))
                    << file << ": " << line;
            }
        }
    }
}

// The linker would give both types the destructor of one, unless the optimizer happened to inline every call of it.
TEST(Layering, NoTwoTypesOfANamespaceShareAName) {
    std::map<std::string, fs::path> homes;
    for (const fs::path& file : all_files()) {
        std::vector<std::string> scopes;
        for (const std::string& line : split(read_text_file(file), '\n')) {
            if (line.starts_with("}  // namespace") && !scopes.empty()) scopes.pop_back();
            if (line.find('{') == line.npos) continue;
            const std::vector<std::string> words = split(line, ' ');
            if (line.starts_with("namespace ")) scopes.push_back(words[1] == "{" ? file.string() : words[1]);
            if (!line.starts_with("struct ") && !line.starts_with("class ")) continue;
            const std::string& name = words[words[1].starts_with("alignas(") ? 2 : 1];
            const auto home = homes.emplace(text("{}::{}", join(scopes, "::"), name), file).first;
            EXPECT_EQ(home->second, file) << home->first;
        }
    }
    EXPECT_TRUE(homes.contains("kerf::Engine"));
}

}  // namespace
}  // namespace kerf
