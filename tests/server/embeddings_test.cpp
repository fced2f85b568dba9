#include "tests/runtime/embedding_model.h"
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"

namespace kerf::test {
namespace {

constexpr const char* kPath = "/v1/embeddings";

Json vectors_in(const HttpResponse& response) {
    Json::Array vectors;
    const Json body = Json::parse(response.body, "the response");
    for (const Json& entry : body["data"].array(response.body)) {
        EXPECT_EQ(entry["index"], vectors.size());
        vectors.push_back(entry["embedding"]);
    }
    return vectors;
}

TEST(Embeddings, MatchSentenceTransformersAlsoForMoreTextsThanTheQueueHolds) {
    const EmbeddingModel model(1);
    const Server server(model.path(), {"--parallel", "1", "--queue", "0"});
    const Json body = Json::Object{{"input", model.all["texts"]}, {"prompt_name", "query"}};
    EXPECT_LT(model.error_of(vectors_in(server.post(kPath, body))), kEmbeddingTolerance);
}

TEST(Embeddings, TakeTokenIdsAndComeAsBase64) {
    const EmbeddingModel model;
    const Server server(model.path());
    const auto post = [&](const char* body) { return server.post(kPath, Json::parse(body, "")); };
    EXPECT_EQ(vectors_in(post(R"({"input": [930]})")), vectors_in(post(R"({"input": ""})")));
    // One dimension, normalized, is 1 or -1.
    const bool is_positive = model.recorded["vectors"].array("")[3].array("")[0].number("") > 0;
    EXPECT_EQ(vectors_in(post(R"({"input": "a", "dimensions": 1, "encoding_format": "base64"})")),
              Json(Json::Array{is_positive ? "AACAPw==" : "AACAvw=="}));
    EXPECT_TRUE(is_error(post(R"({"input": []})"), 400, {"input"}));
    EXPECT_TRUE(is_error(post(R"({"input": ["a", [9999]]})"), 400, {"input[1]"}));
    EXPECT_TRUE(is_error(post(R"({"input": "a", "dimensions": 17})"), 400, {"dimensions"}));
    EXPECT_TRUE(is_error(server.post("/v1/chat/completions", chat("Hi")), 400, {"writes no text"}));
    EXPECT_TRUE(
        is_error(server.post("/v1/completions", Json::Object{{"prompt", Json::Array{1}}}), 400, {"writes no text"}));
}

TEST(Embeddings, AreRefusedByAModelThatWritesText) {
    const ScriptedModel model;
    EXPECT_TRUE(
        is_error(Server(model.path()).post(kPath, Json::Object{{"input", "a"}}), 400, {"not made for embeddings"}));
}

TEST(Overflow, TheServerDropsOldTurnsIfItsFlagOrTheRequestSaysSoAndTellsOfIt) {
    const ScriptedModel model;
    Json::Array messages;
    for (int i = 0; i < 21; ++i)
        messages.emplace_back(Json::Object{{"role", i % 2 ? "assistant" : "user"}, {"content", "Some words"}});
    const Server refusing(model.path(), {"--ctx", "256"}),
        dropping(model.path(), {"--ctx", "256", "--overflow", "drop"});
    EXPECT_TRUE(is_error(refusing.post("/v1/responses", Json::Object{{"input", messages}}), 400, {"context"}));
    for (const HttpResponse& response :
         {refusing.post("/v1/responses", Json::Object{{"input", messages}, {"truncation", "auto"}}),
          dropping.post("/v1/chat/completions", Json::Object{{"messages", messages}})}) {
        EXPECT_EQ(response.status, 200) << response.body;
        EXPECT_GE(std::stoi(response.headers.at("X-Kerf-Dropped-Messages")), 12);
    }
}

}  // namespace
}  // namespace kerf::test
