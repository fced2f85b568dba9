// A model's settings, in config.json or in a GGUF's metadata: the model is described, planned, and run if it is small.
// Its tensors have a fixture's names and whatever shapes the settings ask for, as the author of a file could arrange.
#include <map>

#include "quant/tensor.h"
#include "runtime/chat/generation_defaults.h"
#include "runtime/engine/engine.h"
#include "runtime/text/tokenizer.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/models/fixture.h"
#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf::fuzz {
namespace {

class Zeros : public Weight {
public:
    Zeros(std::string name, int rows, int inputs) : Weight(std::move(name), {Codes::bf16}, rows, inputs) {}

    void read(int /*first*/, int count, WeightRows& out) const override {
        out.reset(type(), count, cols());
        std::ranges::fill(out.codes, 0);
    }
};

class ObligingCheckpoint : public Checkpoint {
public:
    ObligingCheckpoint(const Checkpoint& names, Json config, std::filesystem::path path)
        : names_(names), config_(std::move(config)), path_(std::move(path)) {}

    Container container() const override { return names_.container(); }
    bool has_data() const override { return true; }
    const std::filesystem::path& path() const override { return path_; }
    const Json& config() const override { return config_; }
    const TensorTable& stored() const override { return names_.stored(); }
    bool has(const std::string& tensor) const override { return names_.has(tensor); }
    TensorShape shape(const std::string& tensor) const override { return names_.shape(tensor); }
    bool has_matrix(const std::string& module) const override { return names_.has_matrix(module); }
    bool has_stack(const std::string& name) const override { return names_.has_stack(name); }
    std::vector<std::string> unused() const override { return {}; }
    std::vector<std::string> notes() const override { return {}; }

    WeightPtr matrix(const std::string& module, int rows, int inputs) override {
        require(has_matrix(module), module);
        return std::make_shared<Zeros>(module, rows, inputs);
    }

    std::vector<WeightPtr> stack(const std::string& name, int count, int rows, int inputs, bool) override {
        constexpr int kMostExperts = 64;  // more are only slower
        require(has_stack(name) && count <= kMostExperts, name);
        std::vector<WeightPtr> experts(count);
        for (WeightPtr& expert : experts) expert = std::make_shared<Zeros>(name, rows, inputs);
        return experts;
    }

    ConstantPtr floats(const std::string& tensor, const TensorShape& shape) override {
        const uint64_t size = checked_product(shape, 1, tensor);
        require(has(tensor) && size <= INT32_MAX, tensor);
        return std::make_shared<Constant>(
            Constant{tensor, static_cast<int>(size), [size] { return std::vector<float>(size, 1); }});
    }

    WeightPtr table(const std::string& module, int inputs, const std::string& /*factor*/) override {
        constexpr int kRows = 1 << 16;  // more than any fixture's heads span
        return matrix(module, kRows, inputs);
    }

    std::vector<int64_t> integers(const std::string& tensor, int count) override {
        require(has(tensor), tensor);
        std::vector<int64_t> ones(count, 1);
        return ones;
    }

private:
    static void require(bool present, const std::string& name) {
        if (!present) throw Error(Status::bad_file, "there is no {}", name);
    }

    const Checkpoint& names_;
    Json config_;
    std::filesystem::path path_;
};

const std::map<std::string, std::unique_ptr<Checkpoint>>& fixtures() {
    static const auto all = [] {
        std::map<std::string, std::unique_ptr<Checkpoint>> opened;
        std::vector<std::string> names = test::all_fixtures();
        names.emplace_back("qwen3_5_vision");
        for (const std::string& name : names) {
            const test::TempFolder folder;
            test::Fixture(name).files().write(folder.path());
            opened[name] = Checkpoint::open(folder.path());
        }
        for (const std::string& name : test::architecture_fixtures())
            opened[name + ".gguf"] = Checkpoint::open(text("tests/data/models/{}/model.gguf", name));
        return opened;
    }();
    return all;
}

void read_defaults(const Checkpoint& checkpoint) {
    static const Tokenizer tokenizer = Tokenizer::from_folder("tests/data/tokenizer", "");
    if (checkpoint.container() == Checkpoint::Container::gguf)
        GenerationDefaults::from_gguf(checkpoint.config(), tokenizer);
    else
        GenerationDefaults::from_folder(checkpoint.path(), tokenizer);
}

}  // namespace

std::vector<std::string> seeds() {
    const Json generation = Json::parse(R"({"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.9,
        "min_p": 0.1, "repetition_penalty": 1.1, "eos_token_id": [1, 2]})",
                                        "the generation config");
    std::vector<std::string> inputs;
    for (const auto& [name, checkpoint] : fixtures()) {
        Json input = Json::Object{{"fixture", name}, {"split", false}, {"config", checkpoint->config()}};
        if (name == "llama") input.set("generation_config.json", generation);
        if (name == "qwen3_5_vision")
            input.set("preprocessor_config.json",
                      test::read_json("tests/data/models/qwen3_5_vision/preprocessor_config.json"));
        inputs.push_back(input.dump());
    }
    return inputs;
}

void parse(std::string_view input) {
    constexpr uint64_t kMostBytesToRun = 16 << 20;
    const Json files = Json::parse(input, "the input");
    const auto fixture = fixtures().find(files["fixture"].string("fixture"));
    if (fixture == fixtures().end()) return;
    const test::TempFolder folder;
    for (const char* name : {"generation_config.json", "preprocessor_config.json"})
        if (!files[name].is_null()) folder.write(name, files[name].dump());
    const bool gguf = fixture->first.ends_with(".gguf");
    ObligingCheckpoint checkpoint(*fixture->second, files["config"], folder.path() / (gguf ? "model.gguf" : ""));
    read_defaults(checkpoint);

    const std::unique_ptr<Model> model = Model::describe(checkpoint, {});
    Plan plan = make_plan(*model, {.devices = files["split"] == Json(true) ? "cpu,cpu" : "cpu",
                                   .context = std::min(model->info().max_context, 64),
                                   .threads = 1,
                                   .chunk = 8,
                                   .image_tokens = 16});
    uint64_t bytes = 0;
    for (const Plan::Use& use : plan.devices) bytes += use.footprint.total();
    if (!plan.fits() || bytes > kMostBytesToRun) return;
    Engine engine(std::move(plan), {}, {.snapshot_memory = 0});
    next_logits(engine, std::vector{0, 0});
    next_logits(engine, std::vector{0, 0, 0});
}

}  // namespace kerf::fuzz
