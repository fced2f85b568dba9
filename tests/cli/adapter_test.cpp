// Adapters as users name them. tests/models/adapter_test.cpp has their arithmetic.
#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/runtime/hub/mock_hub.h"
#include "tests/runtime/scripted_adapter.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

class WithAdapter : public ProgramTest {
protected:
    static Arguments asking(const std::string& model, const Arguments& more = {}) {
        Arguments arguments{"run", model, "Hi", "-n", "3", "--devices", "cpu"};
        arguments.insert(arguments.end(), more.begin(), more.end());
        return arguments;
    }

    Outcome ask(const std::string& model, const Arguments& more = {}) const {
        return run(command(asking(model, more)));
    }

    const ScriptedAdapter adapter_{model_};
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
    adapter_.folder.write("chat_template.jinja", "{{ messages[0].content }}!");
    EXPECT_TRUE(mentions(ask(path_).err, {"prompt 3 tokens"}));
    EXPECT_TRUE(mentions(ask(model_.path(), {"--lora", path_}).err, {"prompt 3 tokens"}));
    EXPECT_TRUE(mentions(ask(model_.path(), {"--lora", path_, "--lora", path_}).err, {prompt_size({{"user", "Hi"}})}));

    adapter_.set_base("/home/trainer/base");
    EXPECT_TRUE(refused(ask(path_), 1, {"adapter for", "/home/trainer/base", "--lora"}));
    adapter_.set_base(nullptr);
    EXPECT_TRUE(refused(ask(path_), 1, {"adapter", "--lora"}));
}

TEST_F(WithAdapter, OnTheHubItIsPlannedAndDownloadedWithItsBaseAndListed) {
    MockHub hub;
    adapter_.set_base("org/name@base");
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
