// /metrics and /status against what the requests were told. tests/clients/check_metrics.py checks the format.
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"

namespace kerf::test {
namespace {

// Of the model "m". `labels` follow its name.
double sample(const Server& server, std::string_view name, std::string_view labels = "") {
    const std::string start = text("{}{{model_name=\"m\"{}}} ", name, labels);
    for (const std::string& line : split(server.get("/metrics").body, '\n'))
        if (line.starts_with(start)) return std::stod(line.substr(start.size()));
    throw Error(Status::not_found, "there is no {}", start);
}

void await_sample(const Server& server, std::string_view name, std::string_view labels, double value) {
    for (int tries = 0; sample(server, name, labels) != value; ++tries) {
        ASSERT_LT(tries, 60'000) << name;
        ::usleep(10'000);
    }
}

TEST(Metrics, AddUpWhatEachResponseReports) {
    const ScriptedModel model({"a", "b", "c"});
    const Server server(model.path(), {"--served-model-name", "m", "--ctx", "512", "--draft-tokens", "2"});
    EXPECT_EQ(sample(server, "vllm:generation_tokens_total"), 0);
    double prompt = 0, reused = 0, generated = 0, accepted = 0, rejected = 0;
    for (const char* fields : {R"({"max_tokens": 40})", R"({"max_tokens": 9})", R"({"stop": "c"})"}) {
        const Json usage = server.post(kChat, chat(std::string(200, 'x'), fields)).json()["usage"];
        prompt += usage["prompt_tokens"].number("");
        reused += usage["prompt_tokens_details"]["cached_tokens"].number("");
        generated += usage["completion_tokens"].number("");
        accepted += usage["completion_tokens_details"]["accepted_prediction_tokens"].number("");
        rejected += usage["completion_tokens_details"]["rejected_prediction_tokens"].number("");
    }
    ASSERT_TRUE(reused > 0 && accepted > 0);
    for (const auto& [name, value] :
         std::map<std::string, double>{{"vllm:prompt_tokens_total", prompt},
                                       {"vllm:prefix_cache_queries_total", prompt},
                                       {"vllm:prefix_cache_hits_total", reused},
                                       {"kerf_prefilled_tokens_total", prompt - reused},
                                       {"vllm:generation_tokens_total", generated},
                                       {"vllm:spec_decode_num_accepted_tokens_total", accepted},
                                       {"vllm:spec_decode_num_draft_tokens_total", accepted + rejected},
                                       {"vllm:inter_token_latency_seconds_count", generated - accepted - 3},
                                       {"vllm:time_to_first_token_seconds_count", 3},
                                       {"vllm:request_queue_time_seconds_count", 3},
                                       {"vllm:e2e_request_latency_seconds_count", 3},
                                       {"vllm:request_prompt_tokens_sum", prompt},
                                       {"vllm:request_generation_tokens_sum", generated}})
        EXPECT_EQ(sample(server, name), value) << name;
    EXPECT_EQ(sample(server, "vllm:request_success_total", ",finished_reason=\"length\""), 2);
    EXPECT_EQ(sample(server, "vllm:request_success_total", ",finished_reason=\"stop\""), 1);
    EXPECT_EQ(sample(server, "vllm:request_generation_tokens_bucket", ",le=\"10\""), 2);
    EXPECT_TRUE(server.get("/status").json()["models"].array("").at(0)["totals"]["generated_tokens"] ==
                static_cast<int>(generated));
}

TEST(Metrics, FollowTheQueueThePoolAndRepliesThatBreakOff) {
    ScriptedModel model;
    model.damage('~');
    const Server server(model.path(),
                        {"--served-model-name", "m", "--ctx", "1000000", "--memory", "1G", "--parallel", "1"});
    const Json endless = chat("Hi", R"({"ignore_eos": true})");
    auto running = server.begin(kChat, endless), waiting = server.begin(kChat, endless);
    server.await_load(1, 1);
    EXPECT_EQ(sample(server, "vllm:num_requests_running"), 1);
    EXPECT_EQ(sample(server, "vllm:num_requests_waiting"), 1);
    await_sample(server, "vllm:time_to_first_token_seconds_count", "", 1);
    EXPECT_GT(sample(server, "vllm:kv_cache_usage_perc"), 0);

    running.reset();
    waiting.reset();
    await_sample(server, "vllm:request_success_total", ",finished_reason=\"abort\"", 2);
    await_sample(server, "vllm:kv_cache_usage_perc", "", 0);
    EXPECT_GT(sample(server, "kerf_kv_cache_kept_ratio"), 0);
    EXPECT_TRUE(is_error(server.post(kText, Json::Object{{"prompt", "~"}}), 500));
    EXPECT_EQ(sample(server, "vllm:request_success_total", ",finished_reason=\"error\""), 1);
}

}  // namespace
}  // namespace kerf::test
