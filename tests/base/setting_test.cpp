#include "base/setting.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace kerf {
namespace {

std::string bracketed(Setting which, std::string_view value) { return text("[{}={}]", name_of(which), value); }

TEST(Setting, EachReferenceIsWordedWithItsValue) {
    const std::string message =
        text("raise {}; {} fits", setting(Setting::context), setting(Setting::split_mode, "layer"));
    EXPECT_EQ(worded(message, bracketed), "raise [context=]; [split_mode=layer] fits");
}

TEST(Setting, WhatIsNoWholeReferenceStaysAsItIs) {
    const std::string whole = setting(Setting::activations, "8");
    for (const std::string& broken : {whole.substr(3), whole.substr(0, 5), whole.substr(0, 3) + whole.substr(5),
                                      whole.substr(0, 3) + whole.substr(4)})
        EXPECT_EQ(worded(broken + whole, bracketed), broken + "[activations=8]");
}

}  // namespace
}  // namespace kerf
