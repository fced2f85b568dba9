// What tests of every layer share. Tests run in the repository's root, and name their data relative to it.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/error.h"

namespace kerf::test {

// A fresh folder, removed with its content.
class TempFolder {
public:
    TempFolder();
    TempFolder(const TempFolder&) = delete;
    TempFolder& operator=(const TempFolder&) = delete;
    ~TempFolder();

    const std::filesystem::path& path() const { return path_; }
    std::filesystem::path write(const std::string& name, std::string_view content) const;

private:
    std::filesystem::path path_;
};

// Succeeds if `action` throws an Error of that status whose message holds every one of `words`.
::testing::AssertionResult fails_with(Status status, std::initializer_list<std::string_view> words,
                                      const std::function<void()>& action);

// The folder of SmolLM2-135M-Instruct, if KERF_TEST_MODEL names it. Tests on real weights skip without it.
std::optional<std::filesystem::path> real_model();

// A file among the published configs and templates in ../shared/reference, if that is there.
std::optional<std::filesystem::path> reference_file(const std::string& name);

}  // namespace kerf::test
