#include "tests/cli/program.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

class Refusal : public ProgramTest {
protected:
    // Every command that reads a model must give the same reason.
    void expect_refused(const std::string& model, std::initializer_list<std::string_view> words) const {
        const std::string text_file = home_.write("text", "Some text"), output = home_.path() / "out.npy";
        for (const Arguments& arguments : std::vector<Arguments>{{"run", model, "Hi"},
                                                                 {"chat", model},
                                                                 {"plan", model},
                                                                 {"bench", model},
                                                                 {"perplexity", model, "-f", text_file},
                                                                 {"logits", model, "--tokens", "1", "-o", output}})
            EXPECT_TRUE(refused(run(command(arguments)), 1, words)) << arguments[0];
        EXPECT_FALSE(fs::exists(output) || fs::exists(output + ".partial"));
    }

    const fs::path weights_ = model_.folder.path() / "model.safetensors";
};

TEST_F(Refusal, AModelThatIsNotThere) {
    expect_refused("./nowhere", {"./nowhere", "a model is a checkpoint folder"});
    expect_refused("org/name", {"org/name", "unset HF_HUB_OFFLINE"});
}

TEST_F(Refusal, AFolderWithoutWeights) {
    fs::remove(weights_);
    expect_refused(model_.path(), {model_.path(), "safetensors"});
}

TEST_F(Refusal, TruncatedWeights) {
    for (const uintmax_t size : {fs::file_size(weights_) - 1, uintmax_t{100}, uintmax_t{0}}) {
        fs::resize_file(weights_, size);
        expect_refused(model_.path(), {weights_.string(), "truncated", "download"});
    }
}

TEST_F(Refusal, ATruncatedGguf) {
    const fs::path copy = home_.path() / "model.gguf";
    fs::copy_file("tests/data/models/llama/model.gguf", copy);
    fs::resize_file(copy, fs::file_size(copy) / 2);
    expect_refused(copy, {copy.string(), "truncated", "download"});
}

TEST_F(Refusal, AnUnsupportedArchitecture) {
    model_.files.config.set("model_type", "mamba");
    model_.save();
    fs::remove(model_.folder.path() / "tokenizer.json");  // which is not the first thing to report
    expect_refused(model_.path(), {"\"mamba\" is not supported", "kerf runs llama"});
}

TEST_F(Refusal, AMissingTokenizer) {
    fs::remove(model_.folder.path() / "tokenizer.json");
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi"})), 1, {"no tokenizer.json", "copy it"}));
}

TEST_F(Refusal, AGitLfsPointerInPlaceOfAnyFile) {
    for (const char* name : {"chat_template.jinja", "tokenizer_config.json", "generation_config.json", "tokenizer.json",
                             "model.safetensors", "config.json"}) {
        const ScriptedModel model;
        model.folder.write(name, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
        EXPECT_TRUE(refused(run(on(model, "run", {"Hi"})), 1, {name, "git lfs pull"}));
    }
}

TEST_F(Refusal, AnEmptyTemplate) {
    model_.folder.write("chat_template.jinja", "");
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi"})), 1, {"chat_template.jinja is empty"}));
}

TEST_F(Refusal, DamagedWeights) {
    model_.damage(':');
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi"})), 1, {"NaN", "damaged"}));
}

TEST_F(Refusal, APromptLongerThanTheContext) {
    EXPECT_TRUE(refused(run(on(model_, "run", {"--raw", std::string(50, 'a'), "--ctx", "32"})), 1,
                        {"50 tokens", "context of 32", "shorten it", "--ctx"}));
}

TEST_F(Refusal, APromptThatIsEmptyOrMissing) {
    EXPECT_TRUE(refused(run(on(model_, "run")), 1, {"the prompt is empty"}));
    EXPECT_TRUE(refused(run(on(model_, "run", {""})), 1, {"the prompt is empty"}));
    EXPECT_TRUE(refused(run(on(model_, "run", {"-f", "nowhere.txt"})), 1, {"nowhere.txt"}));
}

TEST_F(Refusal, TooLittleMemoryOrNoSuchDevice) {
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi", "--memory", "1K"})), 1, {"does not fit", "needs"}));
    EXPECT_TRUE(refused(run(command({"run", model_.path(), "Hi", "--devices", "cuda:99"})), 1, {"cuda:99", "has cpu"}));
}

// The model is never opened, so wrong usage cannot cost a download.
TEST_F(Refusal, WrongUsageNamesTheCulpritAndTheHelp) {
    const std::pair<Arguments, const char*> cases[] = {
        {{"frobnicate"}, "frobnicate"},
        {{"run"}, "MODEL"},
        {{"run", "org/name", "Hi", "--nope"}, "--nope"},
        {{"run", "org/name", "Hi", "there", "--sytem", "x"}, "did you mean --system?"},
        {{"run", "org/name", "--temperature=0", "Hi"}, "did you mean --temp?"},
        {{"run", "org/name", "-p", "Hi"}, "without a flag"},
        {{"run", "org/name", "--nowordwrap"}, "--plain"},
        {{"bench", "org/name", "-p", "x"}, "whole number"},
        {{"caht", "org/name"}, "did you mean chat?"},
        {{"help", "srve"}, "did you mean serve?"},
        {{"org/name"}, "kerf chat org/name"},
        {{"ps"}, "no daemon"},
        {{"completion", "csh"}, "bash, zsh, fish"},
        {{"run", "org/name", "Hi", "--temp", "warm"}, "--temp"},
        {{"run", "org/name", "Hi", "--temp", "nan"}, "--temp"},
        {{"run", "org/name", "Hi", "--ctx", "0"}, "--ctx"},
        {{"run", "org/name", "Hi", "-n", "99999999999"}, "--max-tokens"},
        {{"run", "org/name", "Hi", "--memory", "lots"}, "24G"},
        {{"run", "org/name", "Hi", "--quantize", "int3"}, "int4"},
        {{"run", "org/name", "Hi", "--think", "hard"}, "medium"},
        {{"run", "org/name", "Hi", "--raw", "--system", "Be brief"}, "--raw"},
        {{"run", "org/name", "Hi", "--precise", "--kv-cache", "fp8"}, "--precise"},
        {{"plan", "org/name", "--precise", "--devices", "cuda:0"}, "--precise"},
        {{"run", "org/name", "Hi", "--devices", "gpu"}, "cuda:0,cuda:1"},
        {{"run", "org/name", "Hi", "--devices", "sm_86"}, "kerf plan"},
        {{"run", "org/name", "Hi", "--devices", "cpu,cpu", "--split", "1,2,3"}, "--split"},
        {{"run", "org/name", "Hi", "--split", "3,-1"}, "--split"},
        {{"run", "org/name", "Hi", "--split-mode", "row"}, "tensor, layer"},
        {{"bench", "org/name", "-p", "0", "-n", "0"}, "nothing to measure"},
        {{"bench", "org/name", "-p", "200", "--ctx", "50"}, "context of 200"},
        {{"logits", "org/name", "--tokens", "1,,2", "-o", "out.npy"}, "--tokens"},
        {{"perplexity", "org/name"}, "--file"},
        {{"tokenize", "org/name"}, "--messages"},
        {{"devices", "all"}, "all"},
    };
    for (const auto& [arguments, culprit] : cases)
        EXPECT_TRUE(refused(run(command(arguments)), 2, {culprit, "--help"})) << join(arguments, " ");
}

}  // namespace
}  // namespace kerf::test
