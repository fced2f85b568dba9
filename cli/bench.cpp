#include <algorithm>
#include <random>

#include "base/numeric.h"
#include "base/text.h"
#include "cli/bench_agent.h"
#include "cli/commands.h"
#include "cli/constraint_flags.h"
#include "cli/loading.h"
#include "cli/profile.h"
#include "cli/terminal.h"
#include "runtime/engine/constraining.h"

namespace kerf::cli {
namespace {

// Every filter is in use, with the settings that Qwen recommends, so the sampler costs what it does in a chat.
constexpr Sampling kSampling{.temperature = 1, .top_k = 20, .top_p = 0.95F};

struct Test {
    int prompt, generated, depth;
};

// Per second, over all sequences. A round is a sequence's step, with whatever drafts it verifies.
struct Rates {
    double tokens, rounds;
};

// Times are the scheduler's own, from taking a request to its last token, so waking this thread is not among them.
class Bench {
public:
    // Only the first `vocabulary` ids are fed and drawn.
    Bench(Engine& engine, int vocabulary)
        : engine_(engine), vocabulary_(std::min(vocabulary, engine.vocabulary())), sequences_(engine.parallel()) {}

    // From now on decoding is held to it, and begins another answer after each.
    void constrain_to(std::shared_ptr<const Constraint> constraint, const Language& language) {
        constraint_ = std::move(constraint);
        language_ = &language;
    }

    // The medians of the repeats, after one run to warm up.
    Rates measure(const Test& test, int repeats) {
        std::vector<double> tokens, rounds;
        for (int repeat = -1; repeat < repeats; ++repeat) {
            start_at_depth(repeat < 0 ? 0 : test.depth);
            const double seconds = run(test);
            if (repeat < 0) continue;
            tokens.push_back(engine_.parallel() * static_cast<double>(test.prompt + test.generated) / seconds);
            rounds.push_back(rounds_ / seconds);
        }
        return {.tokens = median_of(std::move(tokens)), .rounds = median_of(std::move(rounds))};
    }

    // One more run of a test, with each op timed.
    std::string profile(const Test& test, double tokens_per_second) {
        start_at_depth(test.depth);
        const std::vector<Program*> parts = engine_.pause().program().parts();
        std::vector<std::vector<double>> op_seconds(parts.size());
        const auto time_ops = [&](bool on) {
            const Scheduler::Pause paused = engine_.pause();
            for (size_t part = 0; part < parts.size(); ++part) parts[part]->time_ops(on ? &op_seconds[part] : nullptr);
        };
        time_ops(true);
        run(test);
        time_ops(false);
        const int parallel = engine_.parallel();
        const int steps =
            test.prompt ? parallel * ceil_div(test.prompt, engine_.capacity().tokens) : rounds_ / parallel;
        const int tokens = parallel * (test.prompt + test.generated) / steps;
        std::string tables;
        for (size_t part = 0; part < parts.size(); ++part) {
            if (op_seconds[part].empty()) continue;  // the CPU, while the card fetches its experts
            for (double& time : op_seconds[part]) time /= steps;
            if (parts.size() > 1) tables += text("on {}:\n", parts[part]->device().name());
            tables += profile_table(*parts[part], op_seconds[part], tokens, tokens / tokens_per_second);
        }
        return tables;
    }

private:
    void start_at_depth(int depth) {
        engine_.pause().cache().clear();
        for (std::vector<int>& tokens : sequences_) tokens.clear();
        if (depth) prefill(depth);
    }

    double run(const Test& test) {
        rounds_ = 0;
        return test.prompt ? prefill(test.prompt) : decode(test.generated);
    }

    // Each goes on from what the last request of its sequence has left in the cache.
    Stream extend(std::vector<int>& tokens, int count, int generated) {
        for (int i = 0; i < count; ++i) tokens.push_back(static_cast<int>(random_() % vocabulary_));
        Request request{.prompt = tokens,
                        .options = {.sampling = kSampling, .max_tokens = generated},
                        .cache_salt = std::to_string(&tokens - sequences_.data())};
        request.options.sampling.seed = random_();
        request.options.sampling.vocabulary = vocabulary_;
        if (constraint_ && generated > 1) {
            request.options.constraint = constraint_;
            request.parser = ReplyParser::create(ReplyFormat::plain, "", {});
            constrain(request, *language_);
        }
        return engine_.submit(std::move(request));
    }

    double seconds_of(Stream& stream, int computed) {
        const GenerationStats stats = stream.drain().stats;
        KERF_ASSERT(stats.prompt - stats.reused == computed && stats.preemptions == 0);
        rounds_ += 1 + stats.rounds;
        return stats.prompt_seconds + stats.generation_seconds;
    }

    // One sequence after another, so that each has the steps to itself.
    double prefill(int count) {
        double seconds = 0;
        for (std::vector<int>& tokens : sequences_) {
            Stream stream = extend(tokens, count, 1);
            seconds += seconds_of(stream, count);
        }
        return seconds;
    }

    // They all arrive in one pause, so that every step has a token of each.
    double decode(int count) {
        std::vector<Stream> streams;
        {
            const Scheduler::Pause paused = engine_.pause();
            for (std::vector<int>& tokens : sequences_) streams.push_back(extend(tokens, 1, count));
        }
        double seconds = 0;
        for (Stream& stream : streams) seconds = std::max(seconds, seconds_of(stream, 1));
        return seconds;
    }

    Engine& engine_;
    const int vocabulary_;
    std::shared_ptr<const Constraint> constraint_;
    const Language* language_ = nullptr;
    int rounds_ = 0;  // of the last run
    std::vector<std::vector<int>> sequences_;
    std::mt19937 random_;
};

void require_context(PlanOptions& plan, int64_t context) {
    const int limit = plan.context ? plan.context : kMaxContext;
    if (context > limit) throw UsageError(text("the tests need a context of {} tokens, more than {}", context, limit));
    if (plan.context == 0) plan.context = static_cast<int>(context);
}

std::unique_ptr<LoadedModel> load(Loader& loader) {
    loader.expect_images({});
    std::unique_ptr<LoadedModel> model = loader.load();
    note(text("on {} ({})", model->engine().device().name(), model->engine().device().model));
    return model;
}

void time_steps(Loader& loader, const std::vector<Test>& tests, int repeats, int vocabulary,
                const std::shared_ptr<const Constraint>& constraint, bool json, bool profile) {
    if (tests.empty()) throw UsageError("-p 0 with -n 0 leaves nothing to measure");
    int64_t context = 0;
    for (const Test& test : tests) context = std::max(context, int64_t{test.depth} + test.prompt + test.generated);
    PlanOptions& plan = loader.options().plan;
    require_context(plan, context);
    const auto fills_context = [&](const Test& test) {
        return test.generated && test.depth + test.generated == plan.context;
    };
    if (std::ranges::any_of(tests, fills_context)) ++plan.context;  // for the last draw, which no step takes
    const int64_t cache = int64_t{plan.parallel} * round_up(plan.context, kPageTokens);
    if (cache > (plan.cache_tokens ? plan.cache_tokens : kMaxCacheTokens))
        throw UsageError(text("the tests need a cache of {} tokens", cache));
    plan.cache_tokens = std::max(plan.cache_tokens, static_cast<int>(cache));
    loader.options().engine = {.snapshot_memory = 0, .interruptible = false};

    const Language* language = constraint ? &loader.language() : nullptr;
    const std::unique_ptr<LoadedModel> model = load(loader);
    Bench runner(model->engine(), vocabulary);
    if (constraint) runner.constrain_to(constraint, *language);
    Json::Array results;
    constexpr std::string_view kRow = "{:>8}{:>11}{:>8}{:>12}{}\n", kRounds = "{:>12}{:>16}";
    const bool drafts = plan.draft.any();
    if (!json)
        print(text(kRow, "prompt", "generated", "depth", "tokens/s",
                   drafts ? text(kRounds, "rounds/s", "tokens a round") : ""));
    for (const Test& test : tests) {
        const Rates rates = runner.measure(test, repeats);
        Json::Object row{{"prompt", test.prompt},
                         {"generated", test.generated},
                         {"depth", test.depth},
                         {"tokens_per_second", rates.tokens}};
        std::string rounds;
        if (drafts && test.generated) {
            row.emplace_back("rounds_per_second", rates.rounds);
            row.emplace_back("tokens_per_round", rates.tokens / rates.rounds);
            rounds = text(kRounds, text("{:.1f}", rates.rounds), text("{:.2f}", rates.tokens / rates.rounds));
        }
        results.emplace_back(std::move(row));
        if (!json) print(text(kRow, test.prompt, test.generated, test.depth, text("{:.1f}", rates.tokens), rounds));
        if (profile) print(runner.profile(test, rates.tokens), stderr);
    }
    if (json) print(Json(results).dump() + "\n");
}

void time_agents(Loader& loader, const AgentTraffic& traffic, const std::vector<int>& counts, bool json) {
    PlanOptions& plan = loader.options().plan;
    const int most = std::ranges::max(counts);
    if (most > kMaxParallel) throw UsageError(text("--agents must be at most {}", kMaxParallel));
    require_context(plan, traffic.context(most));
    if (plan.parallel == 0) plan.parallel = most;

    const std::unique_ptr<LoadedModel> model = load(loader);
    Engine& engine = model->engine();
    replay_agents(engine, {.opening = std::min(traffic.opening, engine.capacity().tokens), .rounds = 0}, 1, kSampling);
    Json::Array results;
    constexpr std::string_view kRow = "{:>6}{:>10}{:>17}{:>16}{:>21}{:>10}{:>11}\n";
    if (!json)
        print(text(kRow, "agents", "total s", "median TTFT ms", "worst TTFT ms", "worst in a round ms", "computed",
                   "generated"));
    for (const int count : counts) {
        const AgentFigures figures = replay_agents(engine, traffic, count, kSampling);
        results.emplace_back(Json::Object{{"agents", figures.agents},
                                          {"seconds", figures.seconds},
                                          {"median_first_token_seconds", figures.median_first_token},
                                          {"worst_first_token_seconds", figures.worst_first_token},
                                          {"worst_round_first_token_seconds", figures.worst_round_first_token},
                                          {"prompt_tokens", figures.prompt_tokens},
                                          {"computed_tokens", figures.computed_tokens},
                                          {"generated_tokens", figures.generated_tokens}});
        const auto ms = [](double seconds) { return text("{:.1f}", 1e3 * seconds); };
        if (!json)
            print(text(kRow, count, text("{:.2f}", figures.seconds), ms(figures.median_first_token),
                       ms(figures.worst_first_token), ms(figures.worst_round_first_token), figures.computed_tokens,
                       figures.generated_tokens));
    }
    if (json) print(Json(results).dump() + "\n");
}

}  // namespace

void bench(Flags& flags) {
    Loader loader(flags);
    std::vector<int> prompts, generated, depths, agents;
    std::optional<int> repeats, vocabulary, opening, rounds;
    bool json = false, profile = false, agent = false;
    flags.option("-p,--prompt", "LIST", "Prompt lengths to time; 0 for none (default 512)", integers_into(prompts, 0));
    flags.option("-n,--generate", "LIST", "Numbers of tokens to decode; 0 for none (default 128)",
                 integers_into(generated, 0));
    flags.option("-d,--depth", "LIST", "Tokens already in the context for each test (default 0)",
                 integers_into(depths, 0));
    flags.option("-r,--repeats", "N", "Runs of each test, whose median is reported (default 5)",
                 integer_into(repeats, 1));
    flags.option("--vocabulary", "N", "Feed and draw only the first N token ids, as English and code mostly do",
                 integer_into(vocabulary, 1));
    flags.flag("--json", "Print JSON", json);
    flags.flag("--profile", "After each test, list the time of each kind of op on stderr", profile);
    flags.group("Constrained decoding");
    ConstraintFlags constraint_flags;
    constraint_flags.declare(flags);
    flags.group("An agent's traffic");
    flags.flag("--agent", "Time made-up agents instead: a long opening, then rounds of tool calls", agent);
    flags.option("--agents", "LIST", "How many work at once (default 1,4)", integers_into(agents, 1));
    flags.option("--opening", "N", "Tokens of the system prompt and the task (default 12000)",
                 integer_into(opening, 2, kMaxContext));
    flags.option("--rounds", "N", "Tool calls of each agent (default 30)", integer_into(rounds, 0, 10000));
    loader.options().set_draft("off");
    loader.add_options(flags);
    loader.options().plan.parallel = 0;  // until the flag says otherwise
    flags.parse();

    const auto or_default = [](const std::vector<int>& given, const std::vector<int>& usual) {
        return given.empty() ? usual : given;
    };
    const std::shared_ptr<const Constraint> constraint = constraint_flags.constraint();
    if (constraint && (agent || vocabulary))
        throw UsageError("a constraint goes with neither --agent nor --vocabulary");
    if (agent) {
        if (!prompts.empty() || !generated.empty() || !depths.empty() || repeats || vocabulary || profile)
            throw UsageError("-p, -n, -d, -r, --vocabulary and --profile do not go with --agent");
        AgentTraffic traffic;
        traffic.opening = opening.value_or(traffic.opening);
        traffic.rounds = rounds.value_or(traffic.rounds);
        return time_agents(loader, traffic, or_default(agents, {1, 4}), json);
    }
    if (!agents.empty() || opening || rounds) throw UsageError("--agents, --opening and --rounds need --agent");
    std::vector<Test> tests;
    for (const int depth : or_default(depths, {0})) {
        for (const int count : or_default(prompts, {512}))
            if (count) tests.push_back({.prompt = count, .generated = 0, .depth = depth});
        for (const int count : or_default(generated, {128}))
            if (count) tests.push_back({.prompt = 0, .generated = count, .depth = depth});
    }
    loader.options().plan.parallel = std::max(loader.options().plan.parallel, 1);
    time_steps(loader, tests, repeats.value_or(5), vocabulary.value_or(INT32_MAX), constraint, json, profile);
}

}  // namespace kerf::cli
