#include <cstring>

#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/runtime/conversation/chat_model.h"

namespace kerf::test {
namespace {

using ImageFlags = ProgramTest;

constexpr const char *kWide = "tests/data/images/wide.png", *kTall = "tests/data/images/tall.png";

TEST_F(ImageFlags, LogitsExpandsEachPlaceholder) {
    const Fixture fixture("qwen3_5_vision");
    std::string tokens;
    for (const int token : fixture.tokens) tokens += text("{}{}", tokens.empty() ? "" : ",", token);
    const std::string file = home_.path() / "logits.npy";
    const Outcome outcome = run(command({"logits", fixture.folder / "model.gguf", "--tokens", tokens, "--image", kWide,
                                         "--image", kTall, "--precise", "-o", file}));
    ASSERT_EQ(outcome.status, 0) << outcome;
    const std::string written = read_file(file);
    EXPECT_TRUE(mentions(written.substr(0, 128), {"(82, 101)"}));
    std::vector<float> logits((written.size() - 128) / sizeof(float));
    std::memcpy(logits.data(), &written[128], logits.size() * sizeof(float));
    EXPECT_LT(worst_error(logits, fixture.logits, 101), kPreciseTolerance);
}

TEST_F(ImageFlags, RunAndChatShowTheModelTheSameImage) {
    const ChatModel model("qwen3_5_vision");
    const auto answer = [&](const char* name, Arguments arguments, const std::string& input) {
        arguments.insert(arguments.begin(), {name, model.path(), "--devices", "cpu", "-n", "8"});
        return run(command(arguments), input);
    };
    const Outcome once = answer("run", {"--image", kWide}, "Hi");
    const Outcome chat = answer("chat", {}, text("/image {}\n/clear\n/image '{}'\nHi\n", kTall, kWide));
    EXPECT_EQ(once.status, 0) << once;
    EXPECT_TRUE(mentions(chat.err, {"64 x 32 pixels, in 32 tokens"}));
    EXPECT_EQ(chat.out + chat.err.substr(chat.err.find("[cpu"), 22),
              once.out + once.err.substr(once.err.find("[cpu"), 22));
    EXPECT_NE(once.err.substr(0, 22), answer("run", {}, "Hi").err.substr(0, 22));
}

TEST_F(ImageFlags, WhatCannotBeShownIsRefused) {
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi", "--image", kWide})), 1, {"takes no images"}));
    EXPECT_TRUE(refused(run(on(model_, "chat"), text("/image {}\n", kWide)), 1, {"takes no images"}));
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi", "--image", "absent.png"})), 1, {"absent.png"}));
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi", "--image", "tests/data/images/other.bmp"})), 1, {"BMP"}));
}

}  // namespace
}  // namespace kerf::test
