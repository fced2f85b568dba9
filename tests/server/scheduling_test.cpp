// Several requests at once: the batch, the queue, shared prefixes, and clients that leave.
#include <csignal>

#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"
#include "tests/support/json.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

const Json kEndless = chat("Hi", R"({"ignore_eos": true, "stream": true})");

// With this context, a reply that ignores the end token would take hours.
Server roomy_server(const ScriptedModel& model, const char* parallel, const char* queue = "8") {
    return Server(model.path(), {"--ctx", "1000000", "--memory", "1G", "--parallel", parallel, "--queue", queue});
}

int64_t cached_tokens(const HttpResponse& response) {
    return response.json()["usage"]["prompt_tokens_details"]["cached_tokens"].integer("cached_tokens");
}

class Scheduling : public ::testing::Test {
protected:
    ScriptedModel model_;
};

TEST_F(Scheduling, RequestsWaitInABoundedQueueAndThenGet429) {
    const Server server = roomy_server(model_, "1", "1");
    auto running = server.begin(kChat, kEndless);
    server.await_load(1, 0);
    const auto waiting = server.begin(kChat, chat("Hi"));
    server.await_load(1, 1);

    const HttpResponse third = server.post(kChat, kEndless);
    EXPECT_TRUE(is_error(third, 429, {"--queue"}));
    EXPECT_TRUE(third.headers.contains("Retry-After"));
    running.reset();
    EXPECT_TRUE(waiting->response().choice()["message"]["content"] == "Hello there!");
}

TEST_F(Scheduling, AClientThatLeavesFreesItsPlaceWhereverItWas) {
    Server server = roomy_server(model_, "1");
    for (const Json& body : {kEndless, chat("Hi", R"({"ignore_eos": true})"), chat(std::string(900'000, 'a'))}) {
        auto running = server.begin(kChat, body);
        server.await_load(1, 0);
        auto waiting = server.begin(kChat, kEndless);
        server.await_load(1, 1);
        waiting.reset();
        server.await_load(1, 0);
        running.reset();
        server.await_load(0, 0);
        EXPECT_TRUE(server.post(kChat, chat("Hi")).choice()["message"]["content"] == "Hello there!");
    }
    EXPECT_EQ(server.process().await_line("cancelled"), ", since the client left");
}

TEST_F(Scheduling, ARequestThatComesDuringAReplyIsKeptAndHidesNoHangUp) {
    const Server server = roomy_server(model_, "1");
    auto running = server.begin(kChat, chat("Hi", R"({"ignore_eos": true})"));
    server.await_load(1, 0);
    const auto waiting = server.begin(kChat, chat("Hi"));
    server.await_load(1, 1);
    waiting->send(http_request("GET", "/health"));
    running->send(http_request("GET", "/health"));
    running.reset();
    EXPECT_TRUE(waiting->response().choice()["message"]["content"] == "Hello there!");
    EXPECT_EQ(waiting->response().status, 200);
}

TEST_F(Scheduling, NeitherALongPromptNorAClientThatReadsNothingStallsAnother) {
    const Server server = roomy_server(model_, "3");
    const auto long_prompt = server.begin(kChat, chat(std::string(900'000, 'a'), R"({"stream": true})"));
    const auto unread = server.begin(kChat, kEndless);
    server.await_load(2, 0);
    EXPECT_TRUE(server.post(kChat, chat("Hi")).choice()["message"]["content"] == "Hello there!");

    EXPECT_EQ(long_prompt->head().status, 200);
    EXPECT_TRUE(mentions(long_prompt->piece(), {"assistant"}));
    EXPECT_EQ(long_prompt->piece(), ": keep-alive\n\n");
}

TEST_F(Scheduling, SigtermTellsEveryClientAndEndsWithStatus0) {
    Server server = roomy_server(model_, "1");
    const auto running = server.begin(kChat, chat(std::string(900'000, 'a'), R"({"stream": true})"));
    server.await_load(1, 0);
    const auto waiting = server.begin(kChat, chat("Hi"));
    server.await_load(1, 1);
    EXPECT_EQ(server.process().stop(SIGTERM), 0);

    const std::string stream = running->response().body;
    EXPECT_TRUE(mentions(stream, {R"(data: {"error")", "shutting down"}));
    EXPECT_FALSE(mentions(stream, {"[DONE]"}));
    EXPECT_TRUE(is_error(waiting->response(), 503, {"shutting down"}));
}

TEST_F(Scheduling, LogitsThatAreNotFiniteFailTheirOwnRequestAlone) {
    model_.damage('#');
    const Server server = roomy_server(model_, "2");
    const auto bystander = server.begin(kChat, chat("Hi", R"({"ignore_eos": true, "logprobs": true})"));
    server.await_load(1, 0);
    EXPECT_TRUE(is_error(server.post(kText, Json::Object{{"prompt", "#"}}), 500, {"NaN"}));
    EXPECT_EQ(server.get("/health").body, R"({"status":"ok","running":1,"waiting":0})");
    EXPECT_TRUE(server.post(kText, Json::Object{{"prompt", "a"}}).choice()["text"] == "Hello there!");
}

TEST_F(Scheduling, ATokenWithoutAnEmbeddingIsRefusedBeforeItJoinsAStep) {
    model_.outgrow_embeddings();
    const Server server = roomy_server(model_, "2");
    for (const char* fields : {"{}", R"({"stream": true})"})
        EXPECT_TRUE(is_error(server.post(kChat, chat("What is <pad288>?", fields)), 400, {"<pad288>", "no embedding"}));
    EXPECT_TRUE(mentions(server.post(kChat, chat("What is <pad288>?")).body, {R"("param":"messages")"}));
    EXPECT_EQ(server.get("/health").status, 200);
}

TEST_F(Scheduling, ClientsWithDifferentKeysOrSaltsShareNoPrefix) {
    const Server server(model_.path(), {"--api-key", "first", "--api-key", "second"});
    const auto ask = [&](const std::string& key, const char* fields) {
        return server.exchange(http_request("POST", kChat, chat("Hi", fields).dump(),
                                            "Host: localhost\r\nAuthorization: Bearer " + key + "\r\n"));
    };
    for (const bool again : {false, true})
        for (const char* key : {"first", "second"})
            for (const char* fields : {"{}", R"({"cache_salt": "a"})", R"({"cache_salt": "b"})"})
                EXPECT_EQ(cached_tokens(ask(key, fields)) > 0, again) << key << fields;
    EXPECT_TRUE(is_error(ask("third", "{}"), 401, {"API key"}));
    EXPECT_TRUE(is_error(ask("first", R"({"cache_salt": 1})"), 400, {"cache_salt"}));
}

// With a plain cache, with recurrent states, and with sliding windows.
class EveryKindOfState : public ::testing::TestWithParam<const char*> {
protected:
    // Each sentence of `instructions` is some twenty tokens.
    static Json conversation(int sentences, const std::vector<std::string>& turns, std::string_view fields) {
        std::string instructions;
        for (int i = 0; i < sentences; ++i) instructions += text("Rule {} is to answer every question well. ", i);
        Json::Array messages = {Json::Object{{"role", "system"}, {"content", instructions}}};
        for (const std::string& turn : turns)
            messages.emplace_back(
                Json::Object{{"role", messages.size() % 2 ? "user" : "assistant"}, {"content", turn}});
        Json body = chat("", fields);
        body.set("messages", messages);
        return body;
    }

    const ChatModel model_{GetParam()};
};

TEST_P(EveryKindOfState, EachOfManyRequestsGetsWhatItWouldAlone) {
    const char* const settings[] = {
        R"({"max_tokens": 40, "ignore_eos": true, "logprobs": true})",
        R"({"max_tokens": 9, "ignore_eos": true, "logprobs": true, "temperature": 1, "top_k": 20, "seed": 7})",
        R"({"max_tokens": 25, "ignore_eos": true, "logprobs": true, "frequency_penalty": 1, "repetition_penalty": 1.3})"};
    std::vector<Json> bodies;
    bodies.reserve(10);
    for (int i = 0; i < 10; ++i)
        bodies.push_back(conversation(i % 4 * 4, {text("Question {}", i % 7)}, settings[i % 3]));

    const Server busy(model_.path(), {"--precise", "--ctx", "1024"});
    std::vector<std::unique_ptr<Connection>> connections;
    connections.reserve(bodies.size());
    for (const Json& body : bodies) connections.push_back(busy.begin(kChat, body));
    Json::Array replies;
    for (const auto& connection : connections) replies.push_back(connection->response().choice());

    for (size_t i = 0; i < bodies.size(); ++i) {
        const Json& got = replies[i];
        const Json alone = Server(model_.path(), {"--precise", "--ctx", "1024"}).post(kChat, bodies[i]).choice();
        ASSERT_EQ(got["message"].dump(), alone["message"].dump()) << i;
        const Json::Array &tokens = got["logprobs"]["content"].array(""),
                          &wanted = alone["logprobs"]["content"].array("");
        ASSERT_EQ(tokens.size(), wanted.size());
        for (size_t at = 0; at < tokens.size(); ++at)  // f32 throughout: only the order of sums may differ
            EXPECT_NEAR(tokens[at]["logprob"].number(""), wanted[at]["logprob"].number(""), 1e-4) << i;
    }
}

TEST_P(EveryKindOfState, ANextTurnAndANewChatReuseWhatAnyRequestComputed) {
    const Server server(model_.path(), {"--ctx", "1024", "--parallel", "2"});
    const auto ask = [&](const std::vector<std::string>& turns) {
        return server.post(kChat, conversation(20, turns, R"({"max_tokens": 5})"));
    };
    const HttpResponse first = ask({"One"});
    const int64_t prompt = first.json()["usage"]["prompt_tokens"].integer("");
    ASSERT_GT(prompt, 200);
    EXPECT_EQ(cached_tokens(first), 0);
    for (const char* other : {"A", "B", "C"}) server.post(kChat, chat(other, R"({"max_tokens": 5})"));

    // What is left is the opening of the reply, and for the new chat also the user's turn.
    EXPECT_GT(cached_tokens(ask({"One", "Yes", "Two"})), prompt - 12);
    EXPECT_GT(cached_tokens(ask({"Another"})), prompt - 24);
}

TEST_P(EveryKindOfState, RequestsThatArriveTogetherComputeTheirSystemPromptOnce) {
    const Server server(model_.path(), {"--ctx", "4096"});
    std::vector<std::unique_ptr<Connection>> connections;
    for (const char* question : {"A", "B", "C", "D"})
        connections.push_back(server.begin(kChat, conversation(100, {question}, R"({"max_tokens": 2})")));
    int64_t computed = 0, prompt = 0;
    for (const auto& connection : connections) {
        const HttpResponse response = connection->response();
        prompt = response.json()["usage"]["prompt_tokens"].integer("");
        computed += prompt - cached_tokens(response);
    }
    ASSERT_GT(prompt, 1000);
    EXPECT_LT(computed, prompt + 3 * 24);
}

INSTANTIATE_TEST_SUITE_P(Server, EveryKindOfState, ::testing::Values("llama", "qwen3_5_text", "gpt_oss"),
                         [](const auto& test) { return test.param; });

TEST(RealModelServer, FourAtOnceEachGetTheGreedyReplyOfTransformers) {
    const auto folder = real_model();
    if (!folder) GTEST_SKIP() << "KERF_TEST_MODEL does not name SmolLM2-135M-Instruct";
    const Json recorded = read_json("tests/data/real_model.json");
    const Json body = chat(recorded["prompt"].string("prompt"), R"({"temperature": 0, "max_tokens": 12})");
    const Server server(*folder, {"--precise", "--ctx", "128"});
    for (const auto& connection :
         {server.begin(kChat, body), server.begin(kChat, body), server.begin(kChat, body), server.begin(kChat, body)}) {
        const std::string reply = connection->response().choice()["message"]["content"].string("content");
        EXPECT_TRUE(reply.size() > 40 && recorded["reply"].string("reply").starts_with(reply)) << reply;
    }
}

}  // namespace
}  // namespace kerf::test
