#include "server/protocols/request.h"

#include <algorithm>

#include "runtime/chat/openai_messages.h"
#include "runtime/sampling_overrides.h"
#include "runtime/text/excerpt.h"
#include "server/protocols/constraint_fields.h"

namespace kerf::server {
namespace {

constexpr size_t kMaxStops = 64, kMaxStopBytes = 1024;
constexpr int64_t kAnySeed = -1;     // as vLLM and llama.cpp take it
constexpr float kOpenAiPenalty = 2;  // the bound of both added penalties

// The types of such tools, and of their calls and results, begin with these. Most go on with a version's date.
constexpr std::string_view kHosted[] = {"web_search",
                                        "web_fetch",
                                        "file_search",
                                        "tool_search",
                                        "code_interpreter",
                                        "code_execution",
                                        "mcp",
                                        "image_generation",
                                        "server_tool_use",
                                        "advisor",
                                        "bash_code_execution",
                                        "text_editor_code_execution",
                                        "programmatic_tool_calling"};

std::vector<std::string> read_stops(const Json& given, std::string_view field) {
    std::vector<std::string> stops;
    for (const Json& stop : given.is_array() ? given.array("") : Json::Array{given}) {
        if (!stop.is_string() || stop == "" || stop.string("").size() > kMaxStopBytes || stops.size() == kMaxStops)
            refuse(field,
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
            sampling.repeat_penalty = penalty;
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

// What the server's flags say holds where the request is silent.
ChatRequest with_defaults(ChatRequest chat, const Conversation& defaults) {
    if (std::ranges::count(chat.messages, Role::system, &Message::role) == 0)
        chat.messages.insert(chat.messages.begin(), defaults.messages().begin(), defaults.messages().end());
    if (const Json& variables = defaults.request().variables; !variables.is_null())
        for (const auto& [name, value] : variables.object(""))
            if (chat.variables[name].is_null()) chat.variables.set(name, value);
    if (defaults.request().overflow == Overflow::drop) chat.overflow = Overflow::drop;
    return chat;
}

}  // namespace

GenerationOptions read_options(const Call& call, std::initializer_list<const char*> limits, const char* stop) {
    Fields& fields = call.fields;
    GenerationOptions options = call.model.default_options();
    options.sampling = read_sampling(fields).applied_to(options.sampling);
    for (const char* name : limits)
        options.max_tokens = fields.integer(name, 0, INT32_MAX).value_or(options.max_tokens);
    if (const Json& stops = fields[stop]; !stops.is_null()) options.stop = read_stops(stops, stop);
    options.ignore_stop_tokens = fields.flag("ignore_eos");
    if (const Json& biases = fields.object("logit_bias"); !biases.is_null())
        options.logit_bias = read_logit_bias(biases, call.model.loaded->engine().vocabulary());
    return options;
}

std::vector<int> read_token_ids(const Json& given, std::string_view field, int vocabulary) {
    const auto is_token = [&](const Json& id) {
        return id.is_integer() && id.integer("") >= 0 && id.integer("") < vocabulary;
    };
    if (!given.is_array() || !std::ranges::all_of(given.array(""), is_token))
        refuse(field, text("must be a list of token ids below {}", vocabulary));
    std::vector<int> tokens;
    for (const Json& id : given.array("")) tokens.push_back(static_cast<int>(id.integer("")));
    return tokens;
}

void read_template_variables(Fields& fields, ChatRequest& chat) {
    const Json& given = fields.object("chat_template_kwargs");
    if (given.is_null()) return;
    Json::Object members = chat.variables.is_null() ? Json::Object() : chat.variables.object("");
    members.insert(members.end(), given.object("").begin(), given.object("").end());
    chat.variables = std::move(members);
}

ChatRequest read_openai_chat(Fields& fields, GenerationOptions& options) {
    for (const std::string_view name : ChatRequest::kOpenAiFields) fields[name];
    fields.check_unread();
    Json::Array tools;
    if (const Json& given = fields["tools"]; !given.is_null())
        for (const Json& tool : given.array("tools"))
            if (!leave_out_hosted(tool, fields)) tools.push_back(tool);
    read_tool_choice(fields["tool_choice"], tools, options);
    fields.replace("tool_choice", nullptr);
    fields.replace("tools", std::move(tools));
    return ChatRequest::from_openai(fields.body());
}

Request chat_reply(const Call& call, ChatRequest chat, GenerationOptions options) {
    const ServedModel& model = call.model;
    if (!model.new_conversation) throw Refusal(400, model.why_no_conversation);
    Conversation conversation = *model.new_conversation;
    conversation.set_request(with_defaults(std::move(chat), conversation));
    PreparedPrompt prepared = model.loaded->prompts().chat(conversation, call.salt);
    return {.prompt = std::move(prepared.prompt),
            .parser = std::move(prepared.parser),
            .options = std::move(options),
            .cache_salt = call.salt,
            .dropped = prepared.dropped};
}

void add_paragraph(Message& message, Message::Part part) {
    const auto* words = std::get_if<std::string>(&part);
    if (words && words->empty()) return;
    auto* before = message.parts.empty() ? nullptr : std::get_if<std::string>(&message.parts.back());
    if (words && before) {
        // The blocks of a reply are pieces of one text, between which the model may have made a call.
        *before += (message.role == Role::assistant ? "" : "\n\n") + *words;
    } else {
        message.parts.push_back(std::move(part));
    }
}

void add_reasoning(Message& message, const std::string& reasoning) {
    if (reasoning.empty()) return;
    if (!message.reasoning) message.reasoning.emplace();
    *message.reasoning += reasoning;
}

const std::string& read_name(const Json& tool_or_call, const std::string& where) {
    const std::string& name = tool_or_call["name"].string(where + ".name");
    if (name.empty()) refuse(where + ".name", "is empty");
    return name;
}

Json function_tool(const std::string& name, const Json& tool, const char* schema_field, const std::string& where) {
    Json function = Json::Object{{"name", name}};
    if (const Json& description = tool["description"]; !description.is_null())
        function.set("description", description.string(where + ".description"));
    if (const Json& schema = tool[schema_field]; !schema.is_null())
        function.set("parameters", schema.object(text("{}.{}", where, schema_field)));
    if (read_flag(tool["strict"], where + ".strict")) function.set("strict", true);
    return Json::Object{{"type", "function"}, {"function", std::move(function)}};
}

bool is_hosted(std::string_view type) {
    return std::ranges::any_of(kHosted, [&](std::string_view start) { return type.starts_with(start); });
}

bool leave_out_hosted(const Json& tool, Fields& fields) {
    const Json& type = tool["type"];
    if (!type.is_string() || !is_hosted(type.string(""))) return false;
    fields.note_ignored(text("the tool {}, which only a hosted service can run", excerpt(type.string(""))));
    return true;
}

}  // namespace kerf::server
