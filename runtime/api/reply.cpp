// The options and the outcome of a reply, and raw completion.
#include "base/cancel.h"
#include "runtime/api/shared_model.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/engine/constraining.h"
#include "runtime/sampling_overrides.h"

namespace kerf::api {
namespace {

constexpr int kMostTopLogprobs = 20;

Sampling sampling_of(const Language& language, const kerf_sampling* given) {
    const Sampling usual = with_new_seed(language.default_sampling());
    if (!given) return usual;
    const kerf_sampling wanted = read_struct(given, "kerf_sampling");
    const auto added_penalty = [](float value, const char* name) {
        return in_range(value, -kMaxAddedPenalty, kMaxAddedPenalty, name);
    };
    const SamplingOverrides overrides{
        .temperature = in_range(wanted.temperature, 0.0F, kMaxTemperature, "temperature"),
        .top_p = wanted.top_p == 0 ? 1 : in_range(wanted.top_p, 0.0F, 1.0F, "top_p"),
        .min_p = in_range(wanted.min_p, 0.0F, 1.0F, "min_p"),
        .top_k = in_range(wanted.top_k, 0, INT32_MAX, "top_k"),
        .presence_penalty = added_penalty(wanted.presence_penalty, "presence_penalty"),
        .frequency_penalty = added_penalty(wanted.frequency_penalty, "frequency_penalty"),
        .repeat_penalty = wanted.repeat_penalty == 0
                              ? 1
                              : in_range(wanted.repeat_penalty, kMinRepeatPenalty, kMaxRepeatPenalty, "repeat_penalty"),
        .repeat_last_n = wanted.repeat_last_n == 0
                             ? -1
                             : static_cast<int>(in_range<int64_t>(wanted.repeat_last_n, 0, INT32_MAX, "repeat_last_n")),
        .seed = wanted.seed ? wanted.seed : usual.seed};
    return overrides.applied_to(usual);
}

Constraint constraint_of(const kerf_reply_options& options) {
    if ((options.json_schema != nullptr) + (options.grammar != nullptr) + options.json_object > 1)
        throw Error(Status::invalid_argument, "give only one of `json_schema`, `grammar` and `json_object`");
    Constraint constraint;
    if (options.json_object) constraint = Constraint::of_any_object("`json_object`");
    if (options.grammar) constraint = Constraint::of_grammar(options.grammar, "`grammar`");
    if (options.json_schema)
        reading_request([&] {
            constraint = Constraint::of_schema(Json::parse(options.json_schema, "`json_schema`"), "`json_schema`");
        });
    const std::string choice = options.tool_choice ? options.tool_choice : "";
    constraint.needs_call = !choice.empty() && choice != "auto" && choice != "none";
    if (constraint.needs_call && choice != "required") constraint.function = choice;
    return constraint;
}

GenerationOptions generation_options(const Language& language, const kerf_reply_options& options) {
    GenerationOptions generation{sampling_of(language, options.sampling)};
    if (options.max_tokens) generation.max_tokens = in_range(options.max_tokens, 0, INT32_MAX, "max_tokens");
    if (options.think_budget) generation.think_budget = in_range(options.think_budget, 0, INT32_MAX, "think_budget");
    if (options.on_token) generation.top_logprobs = in_range(options.top_logprobs, 0, kMostTopLogprobs, "top_logprobs");
    for (size_t i = 0; i < options.stop_count; ++i)
        generation.stop.emplace_back(required(required(options.stop, "stop")[i], "stop[i]"));
    for (size_t i = 0; i < options.logit_bias_count; ++i) {
        const kerf_token_bias& given = required(options.logit_bias, "logit_bias")[i];
        generation.logit_bias.push_back({.id = given.token, .bias = given.bias});
    }
    generation.one_call = options.one_tool_call;
    if (Constraint constraint = constraint_of(options); constraint.holds_answer() || constraint.needs_call)
        generation.constraint = std::make_shared<Constraint>(std::move(constraint));
    return generation;
}

ReplyListener listener_of(const kerf_reply_options& options) {
    const auto on_event = [options](const ReplyEvent& event) {
        const kerf_text_callback callback = event.kind == ReplyEvent::Kind::answer      ? options.on_answer
                                            : event.kind == ReplyEvent::Kind::reasoning ? options.on_reasoning
                                                                                        : nullptr;
        return !callback || callback(event.text.c_str(), event.text.size(), options.user);
    };
    const auto on_prompt = [options](int done, int total) {
        if (options.on_progress) options.on_progress(KERF_STAGE_PROMPT, done, total, options.user);
    };
    const auto on_logprobs = [options](const TokenLogprobs& logprobs) {
        const kerf_token_logprob drawn{logprobs.drawn.token, logprobs.drawn.logprob};
        std::vector<kerf_token_logprob> top;
        top.reserve(logprobs.top.size());
        for (const TokenLogprobs::Entry& entry : logprobs.top) top.push_back({entry.token, entry.logprob});
        options.on_token(&drawn, top.data(), top.size(), options.user);
    };
    return {
        .on_event = on_event, .on_prompt = on_prompt, .cancel = flag_of(options.cancel), .on_logprobs = on_logprobs};
}

kerf_finish finish_of(Finish finish) {
    switch (finish) {
        case Finish::stop: return KERF_FINISH_STOP;
        case Finish::tool_calls: return KERF_FINISH_TOOL_CALLS;
        case Finish::length: return KERF_FINISH_LENGTH;
        default: return KERF_FINISH_INTERRUPTED;
    }
}

}  // namespace

ReplyCall::ReplyCall(const Language& language, const kerf_reply_options* given, kerf_reply_info* to_fill)
    : info(to_fill) {
    write_struct({}, info, "kerf_reply_info");
    options = read_struct(given, "kerf_reply_options");
    generation = generation_options(language, options);
    listener = listener_of(options);
}

bool ReplyCall::conclude(const ReplyOutcome& outcome, int context, int dropped) const {
    const GenerationStats& stats = outcome.stats;
    write_struct<kerf_reply_info>(
        {0, finish_of(outcome.finish), stats.prompt, stats.reused, stats.generated, stats.prompt_seconds,
         stats.generation_seconds, stats.drafted, stats.accepted, dropped},
        info, "kerf_reply_info");
    if (outcome.finish == Finish::cancelled) throw Error(Status::cancelled, "the reply was cancelled");
    if (outcome.finish == Finish::context)
        throw Error(Status::context_full, "the reply was cut off, because the context of {} tokens is full", context);
    return outcome.finish == Finish::tool_calls;
}

}  // namespace kerf::api

using namespace kerf;
using namespace kerf::api;

kerf_status kerf_model_get_sampling(const kerf_model* model, kerf_sampling* sampling) {
    return guarded([&] {
        const Sampling own = required(model, "model")->shared->loaded->language().default_sampling();
        write_struct<kerf_sampling>({.repeat_penalty = own.repeat_penalty,
                                     .presence_penalty = own.presence_penalty,
                                     .frequency_penalty = own.frequency_penalty,
                                     .temperature = own.temperature,
                                     .top_k = own.top_k,
                                     .top_p = own.top_p,
                                     .min_p = own.min_p,
                                     .repeat_last_n = own.repeat_window},
                                    required(sampling, "sampling"), "kerf_sampling");
    });
}

kerf_status kerf_complete(kerf_model* model, const char* prompt, const kerf_reply_options* options,
                          kerf_reply_info* info) {
    return guarded([&] {
        LoadedModel& loaded = *required(model, "model")->shared->loaded;
        const ReplyCall call(loaded.language(), options, info);
        PreparedPrompt prepared = loaded.prompts().raw(required(prompt, "prompt"));
        Request request{std::move(prepared.prompt), std::move(prepared.parser), call.generation};
        constrain(request, loaded.language(), [&] { throw_if_cancelled(call.listener.cancel); });
        Stream reply = loaded.submit(std::move(request));
        call.conclude(reply.drain(call.listener), loaded.engine().context());
    });
}
