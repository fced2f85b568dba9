#include "tests/cli/program.h"
#include "tests/runtime/embedding_model.h"

namespace kerf::test {
namespace {

class EmbedCommand : public ProgramTest {
protected:
    Json vectors_of(const std::string& path, const EmbeddingModel& model, Arguments flags) const {
        flags.insert(flags.begin(), {"embed", path, "-t", "1"});
        if (const Json& name = model.recorded["prompt_name"]; !name.is_null())
            flags.insert(flags.end(), {"--prompt-name", name.string("")});
        if (const Json& count = model.recorded["dimensions"]; !count.is_null())
            flags.insert(flags.end(), {"--dimensions", count.dump()});
        flags.insert(flags.end(), model.texts.begin(), model.texts.end());
        const Outcome outcome = run(command(flags));
        return Json::parse(outcome.out, outcome.err);
    }

    const EmbeddingModel embedder_;
};

TEST_F(EmbedCommand, MatchesSentenceTransformersUnderEachPooling) {
    for (size_t index = 0; index < embedder_.all["cases"].array("").size(); ++index) {
        const EmbeddingModel model(index);
        EXPECT_LT(model.error_of(vectors_of(model.path(), model, {"--precise"})), 2e-5) << index;  // f32 on both sides
        EXPECT_LT(model.error_of(vectors_of(model.path(), model, {})), kEmbeddingTolerance) << index;
    }
}

TEST_F(EmbedCommand, AGgufASplitAndASmallBatchGiveTheSame) {
    EXPECT_LT(embedder_.error_of(vectors_of(EmbeddingModel::kGguf, embedder_, {"--precise"})), 2e-5);
    for (const Arguments& flags :
         {Arguments{"--devices", "cpu,cpu"}, {"--devices", "cpu,cpu", "--split-mode", "layer"}, {"--parallel", "2"}})
        EXPECT_LT(embedder_.error_of(vectors_of(embedder_.path(), embedder_, flags)), kEmbeddingTolerance)
            << join(flags, " ");
}

TEST_F(EmbedCommand, EachLineOfStdinIsATextBlankOnesToo) {
    const Outcome outcome =
        run(command({"embed", embedder_.path()}), "\xEF\xBB\xBF" + join(embedder_.texts, "\r\n") + "\r\n");
    EXPECT_LT(embedder_.error_of(Json::parse(outcome.out, outcome.err)), kEmbeddingTolerance);
    EXPECT_EQ(run(command({"embed", embedder_.path()})).out, "[]\n");
}

TEST_F(EmbedCommand, PipedLinesComeBeforeTheArguments) {
    const std::vector<std::string> piped(embedder_.texts.begin(), embedder_.texts.end() - 1);
    const Outcome outcome = run(command({"embed", embedder_.path(), embedder_.texts.back()}), join(piped, "\n") + "\n");
    const Json vectors = Json::parse(outcome.out, outcome.err);
    ASSERT_EQ(vectors.array("").size(), embedder_.texts.size());
    EXPECT_LT(embedder_.error_of(vectors), kEmbeddingTolerance);
    EXPECT_TRUE(refused(run(command({"embed", embedder_.path(), "caf\xe9"}), "a\n"), 1, {"text 1 is not UTF-8"}));
}

TEST_F(EmbedCommand, WhatWouldGiveAWrongVectorIsRefusedByName) {
    const auto embed = [&](const std::string& path, Arguments more = {"Hi"}) {
        more.insert(more.begin(), {"embed", path});
        return run(command(more));
    };
    EXPECT_TRUE(
        refused(embed(model_.path()), 1, {model_.folder.path().filename().string(), "not made for embeddings"}));
    EXPECT_TRUE(refused(run(command({"run", embedder_.path(), "Hi", "--raw"})), 1, {"writes no text"}));
    EXPECT_TRUE(refused(embed(embedder_.path(), {"a", embedder_.texts[4], "--ctx", "20"}), 1, {"text 2 has", "--ctx"}));
    EXPECT_TRUE(refused(embed(embedder_.path(), {"a", "--prompt-name", "qeury"}), 1, {"document, query"}));
    EXPECT_TRUE(refused(embed(embedder_.path(), {"a", "--dimensions", "17"}), 1, {"16 dimensions"}));
    EXPECT_TRUE(refused(embed(embedder_.path(), {"caf\xe9"}), 1, {"text 1 is not UTF-8"}));

    const char* dense = R"([{"type": "sentence_transformers.models.Transformer"},
        {"type": "sentence_transformers.models.Pooling"}, {"type": "sentence_transformers.models.Dense"}])";
    Json bidirectional = read_json(embedder_.folder.path() / "config.json");
    bidirectional.set("is_causal", false);
    const std::array<std::string, 3> changes[] = {
        {"modules.json", dense, "Dense"},
        {"1_Pooling/config.json", R"({"pooling_mode": "cls"})", "'cls'"},
        {"config.json", bidirectional.dump(), "bidirectional"},
        {"sentence_bert_config.json", R"({"max_seq_length": 1})", "made for 1"}};
    for (const auto& [file, content, words] : changes) {
        const EmbeddingModel changed;
        changed.folder.write(file, content);
        EXPECT_TRUE(refused(embed(changed.path()), 1, {words}));
    }
}

using ShowCommand = ProgramTest;

TEST_F(ShowCommand, SaysWhatAModelIsAndCanDo) {
    const Json facts = Json::parse(run(command({"show", model_.path(), "--json"})).out, "stdout");
    EXPECT_EQ(text("{} {} {} {}", facts["quantization"].dump(), facts["chat"].dump(), facts["tools"].dump(),
                   facts["to_download"].dump()),
              "\"F32\" true false 0");
    EXPECT_EQ(facts["trained_context"], ScriptedModel::kMaxContext);
    const std::filesystem::path mix = home_.path() / "tiny.UD-Q4_K_XL.gguf";
    std::filesystem::copy(EmbeddingModel::kGguf, mix);
    EXPECT_TRUE(
        mentions(run(command({"show", mix})).out, {"Tiny Embedder", " Q4_K_XL\n", "embeddings of 16 dimensions"}));
}

}  // namespace
}  // namespace kerf::test
