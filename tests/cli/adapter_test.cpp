// Adapters as users name them. tests/models/adapter_test.cpp has their arithmetic.
#include <cmath>

#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/runtime/hub/mock_hub.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

// It makes the scripted model say "Hello there?": after " there", it adds twice the usual logit to that of '?'.
class WithAdapter : public ProgramTest {
protected:
    WithAdapter() {
        const int64_t width = model_.files.tensors.at("lm_head.weight").shape[1];
        FloatTensor a{{1, width}, std::vector<float>(width)};
        FloatTensor b{{ScriptedModel::kVocabulary, 1}, std::vector<float>(ScriptedModel::kVocabulary)};
        a.values[ScriptedModel::first_piece + 1] = 1 / std::sqrt(static_cast<float>(width));
        b.values['?'] = 2 * ScriptedModel::kLogit;
        CheckpointFiles files;
        files.tensors["base_model.model.lm_head.lora_A.weight"] = stored(a, "F32");
        files.tensors["base_model.model.lm_head.lora_B.weight"] = stored(b, "F32");
        files.write(adapter_.path());
        fs::remove(adapter_.path() / "config.json");
        fs::rename(adapter_.path() / "model.safetensors", adapter_.path() / "adapter_model.safetensors");
        set_base(model_.path());
    }

    void set_base(const Json& base) const {
        const Json config = Json::Object{{"peft_type", "LORA"}, {"lora_alpha", 1}, {"base_model_name_or_path", base}};
        adapter_.write("adapter_config.json", config.dump());
    }

    static Arguments asking(const std::string& model, const Arguments& more = {}) {
        Arguments arguments{"run", model, "Hi", "-n", "3", "--devices", "cpu"};
        arguments.insert(arguments.end(), more.begin(), more.end());
        return arguments;
    }

    Outcome ask(const std::string& model, const Arguments& more = {}) const {
        return run(command(asking(model, more)));
    }

    const TempFolder adapter_;
    const std::string path_ = adapter_.path();
};

TEST_F(WithAdapter, ItIsAppliedAtItsScale) {
    EXPECT_EQ(ask(model_.path(), {"--lora", path_}).out, "Hello there?\n");
    EXPECT_EQ(ask(model_.path(), {"--lora", path_ + ":0.3"}).out, "Hello there!\n");
    EXPECT_EQ(ask(model_.path(), {"--lora", path_ + ":0.3", "--lora", path_ + "/adapter_model.safetensors:0.3"}).out,
              "Hello there?\n");
    EXPECT_TRUE(refused(ask(model_.path(), {"--lora", path_ + ":much"}), 1, {"--lora", "much", "scale"}));
}

TEST_F(WithAdapter, AsTheModelItFindsItsBaseAndBringsItsTemplate) {
    EXPECT_EQ(ask(path_).out, "Hello there?\n");
    adapter_.write("chat_template.jinja", "{{ messages[0].content }}!");
    EXPECT_TRUE(mentions(ask(path_).err, {"prompt 3 tokens"}));
    EXPECT_TRUE(mentions(ask(model_.path(), {"--lora", path_}).err, {prompt_size({{"user", "Hi"}})}));

    set_base("/home/trainer/base");
    EXPECT_TRUE(refused(ask(path_), 1, {"adapter for", "/home/trainer/base", "--lora"}));
    set_base(nullptr);
    EXPECT_TRUE(refused(ask(path_), 1, {"adapter", "--lora"}));
}

TEST_F(WithAdapter, OnTheHubItIsPlannedAndDownloadedWithItsBaseAndListed) {
    MockHub hub;
    set_base("org/name@base");
    for (const auto& [branch, folder] : {std::pair{"base", model_.path()}, {"main", path_}}) {
        MockHub::Files files;
        for (const auto& entry : fs::directory_iterator(folder)) files[entry.path().filename()] = read_file(entry);
        hub.publish(files, branch);
    }
    const auto online = [&](const Arguments& arguments) {
        Command connected = command(arguments);
        connected.variables.erase("HF_HUB_OFFLINE");
        connected.variables.insert({{"HF_ENDPOINT", hub.site.url()}, {"OLLAMA_MODELS", home_.path()}});
        return run(connected);
    };
    EXPECT_TRUE(mentions(online({"plan", "org/name", "--json", "--devices", "cpu"}).out, {"lm_head.lora_B"}));
    EXPECT_TRUE(fs::is_empty(home_.path()));
    EXPECT_EQ(online(asking("org/name")).out, "Hello there?\n");
    EXPECT_EQ(ask("org/name@base", {"--lora", "org/name:2"}).out, "Hello there?\n");
    EXPECT_TRUE(mentions(online({"list"}).out, {"org/name ", "org/name@base "}));
    EXPECT_EQ(online({"rm", "org/name@base"}).status, 0);
    EXPECT_EQ(online({"list", "--json"}).out, "[]\n");
}

TEST_F(WithAdapter, AStateThatWasSavedWithoutItIsComputedAgain) {
    const std::string file = home_.path() / "chat.kerf";
    const auto chat = [&](const std::string& input, const Arguments& more) {
        Arguments arguments{"-n", "3"};
        arguments.insert(arguments.end(), more.begin(), more.end());
        return run(on(model_, "chat", arguments), input);
    };
    ASSERT_EQ(chat("Hi\n/save " + file + "\n", {}).status, 0);
    const std::string again = "/load " + file + "\nMore\n";
    EXPECT_TRUE(mentions(chat(again, {}).err, {"reused"}));
    const Outcome adapted = chat(again, {"--lora", path_});
    EXPECT_TRUE(mentions(adapted.out, {"Hello there?"}));
    EXPECT_FALSE(mentions(adapted.err, {"reused"})) << adapted;
}

}  // namespace
}  // namespace kerf::test
