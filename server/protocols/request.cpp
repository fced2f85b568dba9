#include "server/protocols/request.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/setting.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/sampling_overrides.h"
#include "runtime/text/excerpt.h"

namespace kerf::server {
namespace {

constexpr int kMaxTopLogprobs = 20, kDefaultTextTokens = 16;
constexpr size_t kMaxStops = 64, kMaxStopBytes = 1024, kMaxSaltBytes = 1024;
constexpr int64_t kAnySeed = -1;        // as vLLM and llama.cpp take it
constexpr float kOpenAiPenalty = 2;     // the bound of both added penalties
constexpr double kExactBelow = 0x1p53;  // a larger double may not be the whole number that was written

// Labels and hints, which no reply depends on.
constexpr std::string_view kInert[] = {"user",         "metadata",         "store",
                                       "service_tier", "prompt_cache_key", "prompt_cache_retention",
                                       "prediction",   "cache_prompt",     "safety_identifier"};

// What other servers can do and this one cannot, with the value that asks for nothing. Clients often send that.
constexpr std::string_view kUnsupported = R"({
    "n": 1, "best_of": 1, "echo": false, "suffix": "", "logit_bias": {}, "response_format": {"type": "text"},
    "modalities": ["text"], "functions": [], "function_call": "none", "verbosity": "medium", "min_tokens": 0,
    "stop_token_ids": [], "use_beam_search": false, "length_penalty": 1,
    "include_stop_str_in_output": false, "typical_p": 1, "include_reasoning": true, "mirostat": 0,
    "grammar": ""})";

[[noreturn]] void refuse(std::string_view field, const std::string& problem, const char* code = "") {
    throw Refusal(400, text("{} {}", field, problem), std::string(field), code);
}

// The members of a request, with a record of those that have been read. Null counts as absent.
class Fields {
public:
    explicit Fields(const Json& body) : body_(body) {}

    const Json& body() const { return body_; }

    const Json& operator[](std::string_view name) {
        read_.push_back(name);
        return body_[name];
    }

    bool flag(std::string_view name, bool otherwise = false) {
        const Json& value = (*this)[name];
        if (!value.is_null() && !value.is_bool()) refuse(name, "must be true or false");
        return value.is_null() ? otherwise : value.boolean(name);
    }

    std::optional<float> number(std::string_view name, float low, float high) {
        const Json& value = (*this)[name];
        if (value.is_null()) return std::nullopt;
        if (value.is_number() && static_cast<float>(value.number(name)) >= low && value.number(name) <= high)
            return value.number(name);
        refuse(name, text("must be a number from {} to {}", low, high));
    }

    std::optional<int64_t> integer(std::string_view name, int64_t low, int64_t high) {
        const Json& value = (*this)[name];
        if (value.is_null()) return std::nullopt;
        if (value.is_integer() && value.integer(name) >= low && value.integer(name) <= high) return value.integer(name);
        // A client that keeps its settings as floats sends 40.0.
        if (value.is_number() && !value.is_integer()) {
            const double number = value.number(name);
            if (number == std::trunc(number) && std::abs(number) < kExactBelow && number >= static_cast<double>(low) &&
                number <= static_cast<double>(high))
                return static_cast<int64_t>(number);
        }
        refuse(name, text("must be a whole number from {} to {}", low, high));
    }

    void refuse_unread() const {
        static const Json unsupported = Json::parse(kUnsupported, "");
        for (const auto& [name, value] : body_.object("")) {
            if (value.is_null() || std::ranges::count(read_, name) || std::ranges::count(kInert, name)) continue;
            const Json& neutral = unsupported[name];
            if (neutral.is_null())
                throw Refusal(400, text("the field {} is not supported here", excerpt(name)), name.substr(0, 100),
                              "unsupported_parameter");
            if (value.is_number() && neutral.is_number() ? value.number(name) != neutral.number(name)
                                                         : value != neutral)
                refuse(name, text("is not supported; leave it out, or set it to {}", neutral.dump()),
                       "unsupported_parameter");
        }
    }

private:
    const Json& body_;
    std::vector<std::string_view> read_;
};

std::vector<std::string> read_stops(const Json& given) {
    std::vector<std::string> stops;
    for (const Json& stop : given.is_array() ? given.array("") : Json::Array{given}) {
        if (!stop.is_string() || stop == "" || stop.string("").size() > kMaxStopBytes || stops.size() == kMaxStops)
            refuse("stop",
                   text("must be a string of 1 to {} bytes, or a list of up to {} such", kMaxStopBytes, kMaxStops));
        stops.push_back(stop.string(""));
    }
    return stops;
}

// Each of its two names means what it does where it comes from: llama.cpp's has a window, and vLLM's has none.
void read_repeat_penalty(Fields& fields, SamplingOverrides& sampling) {
    for (const auto& [name, window] :
         {std::pair{"repeat_penalty", kLlamaCppRepeatWindow}, {"repetition_penalty", -1}}) {
        if (const std::optional<float> penalty = fields.number(name, kMinRepeatPenalty, kMaxRepeatPenalty)) {
            sampling.repeat_penalty = *penalty;
            sampling.repeat_last_n = window;
        }
    }
    if (const std::optional<int64_t> window = fields.integer("repeat_last_n", -1, INT32_MAX))
        sampling.repeat_last_n = *window;
}

SamplingOverrides read_sampling(Fields& fields) {
    SamplingOverrides sampling{
        .temperature = fields.number("temperature", 0, kMaxTemperature),
        .top_p = fields.number("top_p", 0, 1),
        .min_p = fields.number("min_p", 0, 1),
        .top_k = fields.integer("top_k", -1, INT32_MAX),
        .presence_penalty = fields.number("presence_penalty", -kOpenAiPenalty, kOpenAiPenalty),
        .frequency_penalty = fields.number("frequency_penalty", -kOpenAiPenalty, kOpenAiPenalty)};
    read_repeat_penalty(fields, sampling);
    if (const int64_t seed = fields.integer("seed", INT64_MIN, INT64_MAX).value_or(kAnySeed); seed != kAnySeed)
        sampling.seed = seed;
    return sampling;
}

std::string read_cache_salt(const Json& given, size_t client) {
    if (given.is_null()) return text("{}", client);
    if (!given.is_string() || given == "" || given.string("").size() > kMaxSaltBytes)
        refuse("cache_salt", text("must be a string of 1 to {} bytes", kMaxSaltBytes));
    return text("{}:{}", client, given.string(""));
}

void read_options(Fields& fields, GenerationOptions& options) {
    options.sampling = read_sampling(fields).applied_to(options.sampling);
    for (const char* name : {"max_tokens", "max_completion_tokens"})
        options.max_tokens = fields.integer(name, 0, INT32_MAX).value_or(options.max_tokens);
    if (const Json& stop = fields["stop"]; !stop.is_null()) options.stop = read_stops(stop);
    options.ignore_stop_tokens = fields.flag("ignore_eos");
}

bool read_stream_usage(const Json& options) {
    if (options.is_null()) return false;
    if (!options.is_object()) refuse("stream_options", "must be an object");
    for (const auto& [name, value] : options.object("")) {
        if (value.is_null() || value == false) continue;
        if (name != "include_usage")
            refuse("stream_options", text("has {}, which is not supported", excerpt(name)), "unsupported_parameter");
        if (!value.is_bool()) refuse("stream_options.include_usage", "must be true or false");
    }
    return options["include_usage"] == true;
}

// What the server's flags say holds where the request is silent.
ChatRequest with_defaults(ChatRequest chat, const Conversation& defaults) {
    if (std::ranges::count(chat.messages, Role::system, &Message::role) == 0)
        chat.messages.insert(chat.messages.begin(), defaults.messages().begin(), defaults.messages().end());
    if (const Json& variables = defaults.request().variables; !variables.is_null())
        for (const auto& [name, value] : variables.object(""))
            if (chat.variables[name].is_null()) chat.variables.set(name, value);
    return chat;
}

void refuse_strict(const Json& tools) {
    const auto is_strict = [](const Json& tool) { return function_of(tool)["strict"] == true; };
    if (tools.is_array() && std::ranges::any_of(tools.array(""), is_strict))
        refuse("tools", "cannot be strict: nothing holds a call's arguments to their schema; set strict to false",
               "unsupported_parameter");
}

void read_chat(Fields& fields, const ServedModel& model, Request& task) {
    if (!model.new_conversation) throw Refusal(400, model.why_no_conversation);
    const std::optional<int64_t> top_logprobs = fields.integer("top_logprobs", 0, kMaxTopLogprobs);
    if (fields.flag("logprobs")) task.options.top_logprobs = top_logprobs.value_or(0);
    if (top_logprobs > 0 && !task.options.top_logprobs) refuse("top_logprobs", "needs logprobs to be true");
    if (task.options.top_logprobs) task.options.think_budget.reset();  // the server's default
    if (const auto budget = fields.integer("thinking_token_budget", 0, INT32_MAX)) task.options.think_budget = *budget;
    if (task.options.top_logprobs && task.options.think_budget)
        refuse("logprobs", "cannot go with a thinking budget, which puts in tokens that the model did not draw");
    task.options.one_call = !fields.flag("parallel_tool_calls", true);

    for (const std::string_view name : ChatRequest::kOpenAiFields) fields[name];
    fields.refuse_unread();
    Conversation conversation = *model.new_conversation;
    conversation.set_request(with_defaults(ChatRequest::from_openai(fields.body()), conversation));
    refuse_strict(conversation.request().tools);
    PreparedPrompt prepared;
    reading_request([&] { prepared = model.loaded->prompts().chat(conversation, task.cache_salt); });
    task.prompt = std::move(prepared.prompt);
    task.parser = std::move(prepared.parser);
}

std::vector<int> read_prompt(const Json& given, const ServedModel& model, std::string_view salt) {
    const bool wrapped = given.is_array() && given.array("").size() == 1 && !given.array("")[0].is_number();
    const Json& prompt = wrapped ? given.array("")[0] : given;
    if (prompt.is_string()) return model.loaded->prompts().raw(prompt.string(""), {}, salt).prompt.tokens;
    const int vocabulary = model.loaded->engine().vocabulary();
    const auto is_token = [&](const Json& id) {
        return id.is_integer() && id.integer("") >= 0 && id.integer("") < vocabulary;
    };
    if (!prompt.is_array() || !std::ranges::all_of(prompt.array(""), is_token))
        refuse("prompt", text("must be one string, or one list of token ids below {}", vocabulary));
    std::vector<int> tokens;
    for (const Json& id : prompt.array("")) tokens.push_back(static_cast<int>(id.integer("")));
    return tokens;
}

void read_text(Fields& fields, const ServedModel& model, Request& task) {
    task.options.top_logprobs = fields.integer("logprobs", 0, kMaxTopLogprobs);
    const Json& prompt = fields["prompt"];
    fields.refuse_unread();
    task.prompt = read_prompt(prompt, model, task.cache_salt);
    task.parser = ReplyParser::create(ReplyFormat::plain, "", {});
}

// Clients look for OpenAI's opening words to tell that they should shorten the conversation.
[[noreturn]] void refuse_length(std::string_view field, int context, std::string_view excess) {
    throw Refusal(400, text("this model's maximum context length is {} tokens, but {}", context, excess),
                  std::string(field), "context_length_exceeded");
}

void check_length(const std::vector<int>& prompt, std::string_view field, int context) {
    if (prompt.empty()) refuse(field, "must give at least one token");
    if (std::ssize(prompt) < context) return;
    refuse_length(field, context,
                  text("the prompt has {} tokens and a reply needs one more; shorten it, or raise the server's {}",
                       prompt.size(), setting(Setting::context)));
}

}  // namespace

void ServedModel::check_name(const std::string& requested) const {
    if (!any_name && requested != name)
        throw Refusal(404, text("there is no model {}; this server has {}", excerpt(requested), name), "model",
                      "model_not_found");
}

CompletionRequest read_completion_request(std::string_view body, Endpoint endpoint, const ServedModel& model,
                                          size_t client) {
    Json document;
    reading_request([&] {
        document = Json::parse(body, "the request");
        document.object("the request");
    });
    Fields fields(document);
    if (const Json& name = fields["model"]; !name.is_null()) {
        if (!name.is_string()) refuse("model", "must be a string");
        model.check_name(name.string(""));
    }
    CompletionRequest request{.stream = fields.flag("stream"),
                              .stream_usage = read_stream_usage(fields["stream_options"])};
    Request& task = request.task;
    const bool chat = endpoint == Endpoint::chat;
    task.options = model.default_options();
    if (!chat && task.options.max_tokens == INT32_MAX) task.options.max_tokens = kDefaultTextTokens;
    read_options(fields, task.options);
    task.cache_salt = read_cache_salt(fields["cache_salt"], client);
    const int context = model.loaded->engine().context();
    try {
        (chat ? read_chat : read_text)(fields, model, task);
    } catch (const Error& error) {
        if (error.status() != Status::context_full) throw;
        refuse_length(prompt_field(endpoint), context, error.what());
    }
    check_length(task.prompt.tokens, prompt_field(endpoint), context);
    return request;
}

}  // namespace kerf::server
