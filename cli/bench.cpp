#include <algorithm>
#include <random>

#include "base/numeric.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/profile.h"
#include "cli/terminal.h"

namespace kerf::cli {
namespace {

// Every filter is in use, with the settings that Qwen recommends, so the sampler costs what it does in a chat.
constexpr Sampling kSampling{.temperature = 1, .top_k = 20, .top_p = 0.95F};

struct Test {
    int prompt, generated, depth;
};

class Bench {
public:
    explicit Bench(Engine& engine) : engine_(engine) {}

    // Tokens per second, over all slots: the median of the repeats, after one run to warm up.
    double measure(const Test& test, int repeats) {
        std::vector<double> rates;
        for (int repeat = -1; repeat < repeats; ++repeat) {
            for (int slot = 0; slot < engine_.slots(); ++slot) engine_.clear(slot);
            prefill(repeat < 0 ? 0 : test.depth);
            const auto start = std::chrono::steady_clock::now();
            prefill(test.prompt);
            decode(test.generated);
            const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
            if (repeat >= 0)
                rates.push_back(engine_.slots() * static_cast<double>(test.prompt + test.generated) / seconds.count());
        }
        std::sort(rates.begin(), rates.end());
        return (rates[(repeats - 1) / 2] + rates[repeats / 2]) / 2;
    }

    // One more run of a test, with each op timed.
    std::string profile(const Test& test, double tokens_per_second) {
        for (int slot = 0; slot < engine_.slots(); ++slot) engine_.clear(slot);
        prefill(test.depth);
        std::vector<double> seconds;
        Program& program = engine_.program();
        if (!program.time_ops(&seconds)) return "--profile times the kernels of a GPU alone\n";
        prefill(test.prompt);
        decode(test.generated);
        program.time_ops(nullptr);
        const int steps = test.prompt ? engine_.slots() * ceil_div(test.prompt, engine_.step_tokens()) : test.generated;
        const int tokens = engine_.slots() * (test.prompt + test.generated) / steps;
        for (double& time : seconds) time /= steps;
        return profile_table(program, seconds, tokens, tokens / tokens_per_second);
    }

private:
    std::vector<int> random_tokens(int count) {
        std::vector<int> tokens(count);
        for (int& token : tokens) token = static_cast<int>(random_() % engine_.vocabulary());
        return tokens;
    }

    void prefill(int count) {
        for (int slot = 0; slot < engine_.slots(); ++slot) {
            for (int left = count; left > 0; left -= engine_.step_tokens()) {
                const std::vector<int> tokens = random_tokens(std::min(left, engine_.step_tokens()));
                const Engine::Feed feed{slot, tokens, left <= engine_.step_tokens() ? 1 : 0, kSampling};
                engine_.step({&feed, 1});
            }
        }
    }

    void decode(int count) {
        std::vector<int> tokens = random_tokens(engine_.slots());
        std::vector<Engine::Feed> feeds(engine_.slots());
        for (int i = 0; i < count; ++i) {
            for (int slot = 0; slot < engine_.slots(); ++slot) {
                feeds[slot] = {slot, {&tokens[slot], 1}, 1, kSampling};
                feeds[slot].sampling.seed = random_();
            }
            tokens = engine_.step(feeds);
        }
    }

    Engine& engine_;
    std::mt19937 random_;
};

}  // namespace

void bench(Flags& flags) {
    Loader loader(flags);
    std::vector<int> prompts = {512}, generated = {128}, depths = {0};
    int repeats = 5;
    bool json = false, profile = false;
    flags.option("-p,--prompt", "LIST", "Prompt lengths to time; 0 for none (default 512)", integers_into(prompts, 0));
    flags.option("-n,--generate", "LIST", "Numbers of tokens to decode; 0 for none (default 128)",
                 integers_into(generated, 0));
    flags.option("-d,--depth", "LIST", "Tokens already in the context for each test (default 0)",
                 integers_into(depths, 0));
    flags.option("-r,--repeats", "N", "Runs of each test, whose median is reported (default 5)",
                 integer_into(repeats, 1));
    flags.flag("--json", "Print JSON", json);
    flags.flag("--profile", "After each test, list the time of each kind of op on stderr", profile);
    loader.add_options(flags);
    flags.parse();

    std::vector<Test> tests;
    int64_t context = 0;
    for (const int depth : depths) {
        for (const int count : prompts)
            if (count) tests.push_back({count, 0, depth});
        for (const int count : generated)
            if (count) tests.push_back({0, count, depth});
    }
    for (const Test& test : tests) context = std::max(context, int64_t{test.depth} + test.prompt + test.generated);
    if (tests.empty()) throw UsageError("-p 0 with -n 0 leaves nothing to measure");
    const int limit = loader.options().context ? loader.options().context : kMaxContext;
    if (context > limit) throw UsageError(text("the tests need a context of {} tokens, more than {}", context, limit));
    if (loader.options().context == 0) loader.options().context = static_cast<int>(context);

    loader.expect_images({});
    Engine engine = loader.load();
    note(text("on {} ({})", engine.device().name(), engine.device().model));
    Bench runner(engine);
    Json::Array results;
    constexpr std::string_view kRow = "{:>8}{:>11}{:>8}{:>12}\n";
    if (!json) print(text(kRow, "prompt", "generated", "depth", "tokens/s"));
    for (const Test& test : tests) {
        const double rate = runner.measure(test, repeats);
        results.emplace_back(Json::Object{{"prompt", test.prompt},
                                          {"generated", test.generated},
                                          {"depth", test.depth},
                                          {"tokens_per_second", rate}});
        if (!json) print(text(kRow, test.prompt, test.generated, test.depth, text("{:.1f}", rate)));
        if (profile) print(runner.profile(test, rate), stderr);
    }
    if (json) print(Json(results).dump() + "\n");
}

}  // namespace kerf::cli
