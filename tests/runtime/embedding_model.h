// tests/data/embedder: a tiny embedding model, and the vectors that sentence-transformers gives for it.
#pragma once

#include "tests/support/json.h"
#include "tests/support/support.h"

namespace kerf::test {

// The model with the pooling of one of the recorded cases. The first is Qwen3-Embedding's.
struct EmbeddingModel {
    static constexpr int kWidth = 16;
    static constexpr const char* kGguf = "tests/data/embedder/model-F16.gguf";

    explicit EmbeddingModel(size_t index = 0) : recorded(all["cases"].array("")[index]) {
        for (const char* name : {"config.json", "model.safetensors"})
            std::filesystem::copy(std::filesystem::path("tests/data/embedder") / name, folder.path());
        Json tokenizer = read_json("tests/data/tokenizer/tokenizer.json");
        tokenizer.set("post_processor", all["post_processor"]);
        folder.write("tokenizer.json", tokenizer.dump());
        for (const auto& [name, content] : recorded["files"].object("")) folder.write(name, content.dump());
        for (const Json& each : all["texts"].array("")) texts.push_back(each.string(""));
    }

    std::string path() const { return folder.path(); }

    // The largest difference of a number in `vectors` from the recorded one.
    double error_of(const Json& vectors) const {
        const Json::Array &got = vectors.array("the vectors"), &expected = recorded["vectors"].array("");
        double largest = 0;
        EXPECT_EQ(got.size(), expected.size());
        for (size_t row = 0; row < expected.size(); ++row) {
            const Json::Array &a = got.at(row).array("a vector"), &b = expected[row].array("");
            EXPECT_EQ(a.size(), b.size());
            for (size_t i = 0; i < b.size(); ++i)
                largest = std::max(largest, std::abs(a.at(i).number("") - b[i].number("")));
        }
        return largest;
    }

    const Json all = read_json("tests/data/embedder/expected.json"), recorded;
    TempFolder folder;
    std::vector<std::string> texts;
};

// The tuned backends keep keys and values in 16 bits, and the recorded numbers are about 1 at most.
constexpr double kEmbeddingTolerance = 5e-3;

}  // namespace kerf::test
