#include "tests/support/support.h"

#include <cstdlib>
#include <fstream>

#include "base/os/machine.h"
#include "cli/wording.h"
#include "tests/support/mentions.h"

namespace kerf::test {

TempFolder::TempFolder() {
    std::string name = std::filesystem::temp_directory_path() / "kerf-test-XXXXXX";
    if (!::mkdtemp(name.data())) throw Error(Status::io, "cannot create {}", name);
    path_ = name;
}

TempFolder::~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::write(const std::string& name, std::string_view content) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    if (!(std::ofstream(file, std::ios::binary) << content)) throw Error(Status::io, "cannot write {}", file.string());
    return file;
}

::testing::AssertionResult mentions(std::string_view message, std::initializer_list<std::string_view> words) {
    for (const std::string_view word : words)
        if (message.find(word) == std::string_view::npos)
            return ::testing::AssertionFailure() << '"' << word << "\" is not in: " << message;
    return ::testing::AssertionSuccess() << message;
}

::testing::AssertionResult fails_with(Status status, std::initializer_list<std::string_view> words,
                                      const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        const std::string message = cli::with_flags(error.what());
        if (error.status() != status)
            return ::testing::AssertionFailure() << "status " << static_cast<int>(error.status()) << ": " << message;
        return mentions(message, words);
    }
    return ::testing::AssertionFailure() << "nothing was thrown";
}

std::optional<std::filesystem::path> real_model() { return environment("KERF_TEST_MODEL"); }

std::optional<std::filesystem::path> reference_file(const std::string& name) {
    const std::filesystem::path file = std::filesystem::path("../shared/reference") / name;
    return std::filesystem::exists(file) ? std::optional(file) : std::nullopt;
}

}  // namespace kerf::test
