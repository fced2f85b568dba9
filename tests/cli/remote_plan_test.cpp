// `kerf plan org/name` against a mock hub. The oracle is the plan of the same files on disk.
#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/models/builder.h"
#include "tests/models/fixture.h"
#include "tests/runtime/hub/mock_hub.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

Json small_config(const char* type) {
    Json config = Json::parse(R"({"num_hidden_layers": 1, "hidden_size": 256, "intermediate_size": 384,
        "vocab_size": 4000, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "sliding_window": 128,
        "num_local_experts": 3, "num_experts_per_tok": 2, "max_position_embeddings": 512, "rms_norm_eps": 1e-6})",
                              "the config");
    config.set("model_type", type);
    return config;
}

// With a g_idx for every matrix, as GPTQ's producers write whether or not they have shuffled the inputs.
CheckpointFiles gptq(bool act_order) {
    CheckpointBuilder builder(small_config("qwen3"), CheckpointBuilder::autoround);
    builder.attention(0);
    builder.mlp(0);
    CheckpointFiles files = builder.files;
    files.config.set(
        "quantization_config",
        Json::Object{
            {"quant_method", "gptq"}, {"bits", 4}, {"group_size", 128}, {"sym", true}, {"desc_act", act_order}});
    for (const auto& [name, tensor] : builder.files.tensors) {
        if (!name.ends_with(".qweight")) continue;
        std::vector<int32_t> groups(8 * tensor.shape[0]);
        for (size_t input = 0; input < groups.size(); ++input)
            groups[input] = static_cast<int32_t>((act_order ? input * 37 % groups.size() : input) / 128);
        files.tensors[name.substr(0, name.rfind('.')) + ".g_idx"] = {
            "I32", {std::ssize(groups)}, {reinterpret_cast<const char*>(groups.data()), 4 * groups.size()}};
    }
    files.shards = 2;
    return files;
}

class RemotePlan : public ProgramTest {
protected:
    std::string publish(const CheckpointFiles& files) {
        files.write(folder_.path());
        return publish_folder();
    }

    std::string publish_folder() {
        MockHub::Files contents = {{"tokenizer.json", "{}"}};
        for (const fs::directory_entry& file : fs::directory_iterator(folder_.path()))
            contents[file.path().filename()] = read_file(file);
        hub_.publish(contents);
        return folder_.path();
    }

    Outcome plan(const std::string& model) const {
        Command online = command({"plan", model, "--json", "--devices", "cpu,cpu", "--memory", "1G,1G"});
        online.variables.erase("HF_HUB_OFFLINE");
        online.variables.insert({{"HF_ENDPOINT", hub_.site.url()}, {"TMPDIR", temporary_.path()}});
        return run(online);
    }

    void expect_the_plan_of(const std::string& path) const {
        const Outcome outcome = plan("org/name");
        ASSERT_EQ(outcome.status, 0) << outcome;
        const Json remote = Json::parse(outcome.out, "the plan"), local = Json::parse(plan(path).out, "the plan");
        for (const char* key : {"fits", "context", "devices", "tensors"})
            EXPECT_EQ(remote[key].dump(), local[key].dump());
        EXPECT_TRUE(mentions(remote["notes"].dump(), {"only the headers"}));
        EXPECT_TRUE(fs::is_empty(temporary_.path()));
        EXPECT_TRUE(fs::is_empty(home_.path()));
    }

    uint64_t bytes_asked_for() const {
        uint64_t bytes = 0;
        for (const Request& request : hub_.storage.requests()) {
            EXPECT_TRUE(request.last_byte.has_value());
            bytes += request.last_byte.value_or(0) + 1 - request.first_byte;
        }
        return bytes;
    }

    MockHub hub_;
    TempFolder folder_, temporary_;
};

TEST_F(RemotePlan, AsksForTheStartOfEachShardAndLeavesNothingBehind) {
    expect_the_plan_of(publish(gptq(false)));
    EXPECT_LE(bytes_asked_for(), 256 << 10);  // of more than 4 MB
    EXPECT_TRUE(hub_.site.requests("tokenizer.json").empty());
}

TEST_F(RemotePlan, TakesTheConfigsWordForActOrder) {
    publish(gptq(true));
    const Json remote = Json::parse(plan("org/name").out, "the plan"),
               local = Json::parse(plan(folder_.path()).out, "the plan");
    for (int device = 0; device < 2; ++device) {
        const auto weights = [&](const Json& of) {
            return of["devices"].array("devices")[device]["weights"].number("weights");
        };
        EXPECT_NEAR(weights(remote) / weights(local), 1, 0.01);
    }
    const auto first_projection = [&](const Json& of) { return of["tensors"].array("tensors").at(1)["bytes"].dump(); };
    EXPECT_EQ(first_projection(remote), first_projection(local));
    publish(gptq(false));
    EXPECT_NE(first_projection(Json::parse(plan("org/name").out, "the plan")), first_projection(local));
}

TEST_F(RemotePlan, NeedsNoBiasesToPlanGptOssWithAModulePerExpert) {
    CheckpointBuilder builder(small_config("gpt_oss"), CheckpointBuilder::packed_mxfp4);
    builder.attention(0);
    builder.experts(0);
    expect_the_plan_of(publish(builder.files));
}

TEST_F(RemotePlan, FetchesAHeaderThatIsLongerThanItsFirstRequest) {
    CheckpointFiles files = Fixture("qwen3_5").files();
    for (int block = 0; block < 3000; ++block)
        files.tensors[text("model.visual.blocks.{}.norm1.weight", block)] = stored({{1}, {0}});
    expect_the_plan_of(publish(files));
    EXPECT_EQ(hub_.storage.requests().size(), 2);
}

TEST_F(RemotePlan, ReadsAGgufsHeaderWhoseLengthIsNotStated) {
    const MappedFile file(Fixture("qwen3_5_moe").folder / "model.gguf");
    std::string bytes(file.bytes().begin(), file.bytes().end());
    // One more key of 300,000 bytes in all, a multiple of the alignment: its name, its type (string) and its value.
    const auto number = [](uint64_t value, size_t size) { return std::string(reinterpret_cast<char*>(&value), size); };
    ++bytes[16];
    bytes.insert(24, number(4, 8) + "long" + number(8, 4) + number(299'976, 8) + std::string(299'976, 'x'));
    const std::string path = folder_.write("model.gguf", bytes);
    publish_folder();
    expect_the_plan_of(path);
    EXPECT_EQ(hub_.storage.requests().size(), 3);
}

TEST_F(RemotePlan, HangsUpOnAServerThatSendsMoreThanItWasAskedFor) {
    const std::string path = publish(gptq(false)), shard = "model-00001-of-00002.safetensors";
    const std::string whole = read_file(folder_.path() / shard);
    hub_.storage.tamper(shard, 1, [&](Reply& reply) { reply = {200, {}, whole, 200'000, true}; });
    expect_the_plan_of(path);
    EXPECT_EQ(hub_.storage.requests(shard).size(), 1);
}

TEST_F(RemotePlan, NamesAFileWhoseHeaderIsDamaged) {
    gptq(false).write(folder_.path());
    folder_.write("model-00002-of-00002.safetensors", "this is not a header");
    publish_folder();
    EXPECT_TRUE(refused(plan("org/name"), 1, {"model-00002-of-00002.safetensors", "damaged"}));
    EXPECT_TRUE(fs::is_empty(temporary_.path()));
    EXPECT_TRUE(refused(run(command({"plan", "org/name"})), 1, {"HF_HUB_OFFLINE"}));
}

}  // namespace
}  // namespace kerf::test
