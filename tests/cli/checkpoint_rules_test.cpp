// What a checkpoint asks of its replies, and which of its files are read.
#include "tests/cli/program.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

using CheckpointRules = ProgramTest;

// Without its scripted successor, a token is followed by the lowest id that may be drawn.
TEST_F(CheckpointRules, SuppressedTokensAreNeverDrawn) {
    const ScriptedModel model({"x", "y"});
    model.folder.write("generation_config.json", R"({"suppress_tokens": [0, 121], "bad_words_ids": [[1]]})");
    EXPECT_EQ(run(on(model, "run", {"Hi", "-n", "4"})).out, "x\2x\2\n");
}

TEST_F(CheckpointRules, ItsStopStringsEndAReplyBesideTheUsers) {
    model_.folder.write("generation_config.json", R"({"stop_strings": "ere", "num_beams": 4})");
    const Outcome outcome = run(on(model_, "run", {"Hi", "--stop", "never"}));
    EXPECT_EQ(outcome.out, "Hello th\n");
    EXPECT_TRUE(mentions(outcome.err, {"warning: ", "num_beams is not applied"}));
}

// This penalty leaves a recent token hardly likelier than the hundreds of others.
TEST_F(CheckpointRules, TheRepeatPenaltyCoversItsWindow) {
    const ScriptedModel model({"x", "y", "z"});
    const auto reply = [&](const char* window) {
        return run(on(model, "run",
                      {"--raw", "a", "-n", "40", "--temp", "1", "--seed", "1", "--top-k", "0", "--repeat-penalty",
                       "100", "--repeat-last-n", window}))
            .out;
    };
    EXPECT_TRUE(reply("2").starts_with("xyzxyzxyzxyz"));
    EXPECT_TRUE(reply("3").starts_with("xyz"));
    EXPECT_FALSE(reply("3").starts_with("xyzx"));
    EXPECT_FALSE(reply("-1").starts_with("xyzx"));
}

TEST_F(CheckpointRules, ATextFileMayNotLinkOutOfTheFolder) {
    const fs::path folder = model_.path();
    for (const char* name : {"chat_template.jinja", "tokenizer.json", "config.json"}) {
        fs::rename(folder / name, home_.path() / name);
        fs::create_symlink(home_.path() / name, folder / name);
        EXPECT_TRUE(refused(run(on(model_, "run", {"Hi"})), 1, {name, "outside the model's folder"}));
        fs::remove(folder / name);
        fs::rename(home_.path() / name, folder / text("{}.kept", name));
        fs::create_symlink(text("{}.kept", name), folder / name);
    }
    fs::create_directory_symlink(folder, home_.path() / "linked");
    EXPECT_EQ(run(command({"run", home_.path() / "linked", "Hi"})).out, "Hello there!\n");

    home_.write("tool_use.jinja", "private");
    fs::create_directory_symlink(home_.path(), folder / "additional_chat_templates");
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi"})), 1, {"tool_use.jinja", "outside the model's folder"}));
}

TEST_F(CheckpointRules, AFileThatIsNamedOrPresentIsUsedOrRefused) {
    const fs::path folder = model_.path();
    const auto run_file = [&](const char* name) {
        return run(command({"run", folder / name, "Hi", "--devices", "cpu"}));
    };
    fs::copy(ScriptedModel({"!", "<|im_end|>"}).folder.path() / "model.safetensors", folder / "tuned.safetensors");
    EXPECT_EQ(run_file("tuned.safetensors").out, "!\n");
    fs::copy(folder / "config.json", folder / "long.json");
    EXPECT_TRUE(refused(run_file("long.json"), 1, {"would not use", "long.json"}));

    model_.folder.write("adapter_config.json", "{}");
    fs::rename(folder / "tuned.safetensors", folder / "adapter_model.safetensors");
    for (const char* name : {"", "config.json"})
        EXPECT_TRUE(refused(run_file(name), 1, {"adapter", "merged", "--lora"})) << name;
    for (const char* name : {"adapter_config.json", "adapter_model.safetensors"})
        EXPECT_TRUE(refused(run_file(name), 1, {"adapter_config.json", "peft_type"})) << name;
    EXPECT_EQ(run_file("model.safetensors").out, "Hello there!\n");
}

}  // namespace
}  // namespace kerf::test
