#pragma once

#include <gtest/gtest.h>

#include <string_view>

namespace kerf::test {

// Succeeds if `message` holds every one of `words`.
::testing::AssertionResult mentions(std::string_view message, std::initializer_list<std::string_view> words);

}  // namespace kerf::test
