// What a name stands for, and which of a repository's files are fetched.
#include "runtime/hub/model_name.h"
#include "tests/runtime/hub/hub_fixture.h"

namespace kerf::test {
namespace {

TEST_F(Hub, ReturnsALocalPathAsItIs) {
    const fs::path file = home.write("my modèl.gguf", "");
    EXPECT_EQ(resolve(file), file);
    EXPECT_EQ(resolve("tests/data"), "tests/data");
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"local path"}, [&] { pull_model(file, {}, settings); }));
    EXPECT_TRUE(hub.site.requests().empty());
}

TEST_F(Hub, NamesAMistypedPathWithoutAskingTheHub) {
    for (const char* typed : {"./absent", "../absent", "absent", "a/b/c", "models/x.gguf", "org/a--b", "org/", "a b/c"})
        EXPECT_TRUE(refused(Status::not_found, {"no file or folder", typed}, typed));
    EXPECT_TRUE(refused(Status::invalid_argument, {"\"org/name\""}, "hf.co/org/name/blob/main/tuned.safetensors"));
    for (const char* typed : {"org/name@", "org/name@../../x", "org/name@/etc", "hf.co/org/name/tree/%2E%2E"})
        EXPECT_TRUE(refused(Status::invalid_argument, {"a branch"}, typed));
    EXPECT_TRUE(refused(Status::invalid_argument, {"Q4_K_M"}, "org/name:"));
    EXPECT_TRUE(hub.site.requests().empty());
}

TEST(ModelName, IsReadAsPeoplePasteIt) {
    const Files spellings = {
        {"org/name@main:Q8_0", "org/name:Q8_0"},
        {"org/name@refs/pr/1:a/b.gguf", "org/name@refs/pr/1:a/b.gguf"},
        {"hf.co/org/name:Q8_0", "org/name:Q8_0"},
        {"hf.co/org/name:latest", "org/name"},
        {"hf://org/name@refs/pr/1", "org/name@refs/pr/1"},
        {"https://huggingface.co/org/name/?library=x", "org/name"},
        {"huggingface.co/org/name/tree/refs%2Fpr%2F1", "org/name@refs/pr/1"},
        {"https://huggingface.co/org/name/tree/main/Q8_0", "org/name:Q8_0"},
        {"https://hf.co/org/name/resolve/v2/a%20b.gguf?download=true", "org/name@v2:a b.gguf"},
        {"hf.co/org/name/blob/main/Q8_0/m-00002-of-00002.gguf", "org/name:Q8_0/m-00001-of-00002.gguf"}};
    for (const auto& [pasted, usual] : spellings) EXPECT_EQ(ModelName::parse(pasted).spelling(), usual);
}

TEST_F(Hub, FetchesOnlyWhatTheModelNeeds) {
    const Files needed = {
        {"config.json", "{}"},
        {"hf_quant_config.json", "q"},
        {"chat_template.jinja", "t"},
        {"additional_chat_templates/tool_use.jinja", "u"},
        {"model.safetensors.index.json", R"({"weight_map": {"a": "a.safetensors", "b": "b #é.safetensors"}})"},
        {"a.safetensors", "a"},
        {"b #é.safetensors", "b"}};
    hub.publish(merged(needed, {{"consolidated.safetensors", "1"},
                                {"original/model.safetensors", "2"},
                                {"onnx/config.json", "3"},
                                {"pytorch_model.bin", "4"},
                                {"model-Q4_K_M.gguf", "5"},
                                {"README.md", "6"}}));
    EXPECT_EQ(files_in(resolve()), needed);
}

TEST_F(Hub, PassesOverAnIndexLeftFromBeforeQuantizing) {
    const Files files =
        merged(model, {{"model.safetensors.index.json", R"({"weight_map": {"a": "gone.safetensors"}})"}});
    hub.publish(files);
    EXPECT_EQ(files_in(resolve()), files);
}

TEST_F(Hub, QuantPicksAGguf) {
    Files files;
    for (const char* name : {"m-Q4_K_M", "m-UD-Q4_K_M", "m-UD-Q5_K_XL", "m-BF16", "m.f16", "mmproj-F16", "mmproj-BF16",
                             "m-Q2_K", "m-Q2_K_L", "Q8_0/m-Q8_0-00001-of-00002", "Q8_0/m-Q8_0-00002-of-00002",
                             "m-Q6_K-00001-of-00002", "mtp-m-Q8_0", "dflash-m-Q8_0", "eagle3-m-Q8_0"})
        files[name + std::string(".gguf")] = name;
    const fs::path snapshot = repository / "snapshots" / hub.publish(files);

    EXPECT_EQ(resolve("org/name:Q8_0"), snapshot / "Q8_0/m-Q8_0-00001-of-00002.gguf");
    Files fetched(files.begin(), files.find("dflash-m-Q8_0.gguf"));
    for (const char* extra : {"mmproj-F16.gguf", "mtp-m-Q8_0.gguf"}) fetched.insert(*files.find(extra));
    EXPECT_EQ(files_in(snapshot), fetched);
    const Files picks = {
        {"", "m-Q4_K_M"},  {":q4_k_m", "m-Q4_K_M"}, {":UD-Q4_K_M", "m-UD-Q4_K_M"}, {":Q5_K_XL", "m-UD-Q5_K_XL"},
        {":F16", "m.f16"}, {":Q2_K", "m-Q2_K"},     {":m-BF16.gguf", "m-BF16"},    {":mtp-m-Q8_0.gguf", "mtp-m-Q8_0"}};
    for (const auto& [quant, content] : picks) EXPECT_EQ(read_file(resolve("org/name" + quant)), content);

    EXPECT_TRUE(refused(Status::not_found, {"Q3_K_S", "m-BF16.gguf"}, "org/name:Q3_K_S"));
    EXPECT_TRUE(refused(Status::not_found, {"no GGUF file"}, "org/name:" + std::string(100, 'x')));
    EXPECT_TRUE(refused(Status::invalid_argument, {"several", "m-UD-Q5_K_XL.gguf"}, "org/name:UD"));
    EXPECT_TRUE(refused(Status::not_found, {"m-Q6_K-00002-of-00002.gguf"}, "org/name:Q6_K"));
}

TEST_F(Hub, SaysWhyARepositoryHoldsNoModel) {
    EXPECT_TRUE(refused(Status::not_found, {"no GGUF files"}, "org/name:Q4_0"));
    hub.publish({{"config.json", "{}"}, {"pytorch_model.bin", "x"}});
    EXPECT_TRUE(refused(Status::unsupported, {"safetensors"}));
    hub.publish({{"adapter_config.json", "{}"}, {"adapter_model.bin", "x"}});
    EXPECT_TRUE(refused(Status::unsupported, {"adapter_model.safetensors"}));
    EXPECT_TRUE(hub.site.requests("resolve").empty());
}

TEST_F(Hub, WeightsAreNotRunWithoutTheAdapterBesideThem) {
    for (const char* adapter : {"adapter_model.safetensors", "adapter_model.bin"}) {
        hub.publish(
            {{"config.json", "{}"}, {"model.safetensors", "base"}, {"adapter_config.json", "{}"}, {adapter, "x"}});
        EXPECT_TRUE(refused(Status::unsupported, {adapter, "merged", "model.safetensors"}));
    }
    EXPECT_TRUE(hub.site.requests("resolve").empty());

    // A merged release often keeps the adapter's config.
    hub.publish({{"config.json", "{}"}, {"model.safetensors", "merged"}, {"adapter_config.json", "{}"}});
    EXPECT_EQ(read_file(resolve() / "model.safetensors"), "merged");
}

TEST_F(Hub, NoNameLeadsOutOfTheSnapshot) {
    const std::string outside = home.path() / "out.gguf";
    for (const std::string& path : {outside, std::string("../../../../out.gguf"), std::string("\x1b[2J.gguf")}) {
        hub.publish({{path, "x"}});
        EXPECT_TRUE(refused(Status::bad_file, {"unsafe name"})) << path;
    }
    hub.publish({{"config.json", "{}"},
                 {"model.safetensors.index.json", R"({"weight_map": {"a": "../out.safetensors"}})"},
                 {"../out.safetensors", "x"}});
    EXPECT_TRUE(refused(Status::bad_file, {"../out.safetensors"}));

    hub.publish(model);
    hub.site.tamper("revision", 1, [](Reply& reply) { reply.body = R"({"sha": "../.."})"; });
    EXPECT_TRUE(refused(Status::bad_file, {"commit"}));
    hub.site.tamper("tree", 2, [&](Reply& reply) { reply.body.replace(reply.body.find(weights_digest), 3, "../"); });
    EXPECT_TRUE(refused(Status::bad_file, {"malformed"}));
    EXPECT_FALSE(fs::exists(outside));
    EXPECT_TRUE(hub.storage.requests().empty());
}

}  // namespace
}  // namespace kerf::test
