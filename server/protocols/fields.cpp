#include "server/protocols/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "runtime/text/excerpt.h"

namespace kerf::server {
namespace {

constexpr double kExactBelow = 0x1p53;  // a larger double may not be the whole number that was written
constexpr size_t kMaxIgnored = 32;

// Labels, and hints that a server is free to pass over.
constexpr std::string_view kHints[] = {"user",
                                       "metadata",
                                       "client_metadata",
                                       "safety_identifier",
                                       "store",
                                       "service_tier",
                                       "speed",
                                       "inference_geo",
                                       "prediction",
                                       "verbosity",
                                       "cache_prompt",
                                       "cache_control",
                                       "prompt_cache_key",
                                       "prompt_cache_retention",
                                       "prompt_cache_options",
                                       "truncation",
                                       "max_tool_calls",
                                       "context_management"};

// Fields that change the result where they are honoured: on another route of this server, or by OpenAI, Anthropic,
// vLLM, SGLang, llama.cpp or Ollama. Each has the value that asks for nothing, which clients often send, or null.
constexpr std::string_view kConsequential = R"({
    "n": 1, "best_of": 1, "echo": false, "suffix": "", "logit_bias": {}, "logprobs": false, "top_logprobs": 0,
    "response_format": {"type": "text"}, "modalities": ["text"], "audio": null, "functions": [],
    "function_call": "none", "messages": null, "prompt": null, "input": null, "system": "", "instructions": "",
    "tools": [], "tool_choice": "auto", "stop": [], "stop_sequences": [], "max_tokens": null,
    "max_completion_tokens": null, "max_output_tokens": null, "max_new_tokens": null, "reasoning": {},
    "reasoning_effort": null, "thinking": null, "thinking_token_budget": null, "output_config": {},
    "output_format": null, "text": {}, "previous_response_id": null, "conversation": null, "background": false,
    "moderation": null, "container": null, "stream": false,
    "chat_template": null, "chat_template_kwargs": {}, "enable_thinking": null, "documents": [],
    "add_special_tokens": null, "skip_special_tokens": true, "truncate_prompt_tokens": null, "prompt_embeds": null,
    "prompt_logprobs": null, "mm_processor_kwargs": {}, "return_tokens_as_token_ids": false, "return_token_ids": false,
    "min_tokens": 0, "stop_token_ids": [], "allowed_token_ids": null, "bad_words": [], "logits_processors": [],
    "use_beam_search": false, "length_penalty": 1, "include_stop_str_in_output": false, "include_reasoning": true,
    "structured_outputs": null, "structural_tag": null, "guided_json": null, "guided_regex": null,
    "guided_choice": null, "guided_grammar": null, "grammar": "", "json_schema": null, "regex": null, "ebnf": null,
    "typical_p": 1, "tfs_z": 1, "top_a": 0, "top_n_sigma": -1, "mirostat": 0, "dynatemp_range": 0,
    "dry_multiplier": 0, "xtc_probability": 0, "samplers": null, "n_predict": -1, "n_probs": 0, "n_cmpl": 1,
    "lora": [], "lora_path": null, "options": {}, "format": "", "think": null})";

// The UTF-16 code unit that is escaped at `at`, or 0.
unsigned escaped_unit(std::string_view json, size_t at) {
    if (at + 6 > json.size() || json.substr(at, 2) != "\\u") return 0;
    unsigned unit = 0;
    std::from_chars(json.data() + at + 2, json.data() + at + 6, unit, 16);
    return unit;
}

// JavaScript's strings are UTF-16, so a client that shortens one may cut a character in two.
void replace_lone_surrogates(std::string& json) {
    const auto is_high = [](unsigned unit) { return (unit & 0xfc00) == 0xd800; };
    const auto is_low = [](unsigned unit) { return (unit & 0xfc00) == 0xdc00; };
    for (size_t at = 0; (at = json.find('\\', at)) != std::string::npos; at += 2) {
        const unsigned unit = escaped_unit(json, at);
        if (is_high(unit) && is_low(escaped_unit(json, at + 6))) {
            at += 6;
        } else if (is_high(unit) || is_low(unit)) {
            json.replace(at + 2, 4, "fffd");
        }
    }
}

bool are_equal(const Json& a, const Json& b) {
    return a.is_number() && b.is_number() ? a.number("") == b.number("") : a == b;
}

}  // namespace

void refuse(std::string_view field, const std::string& problem, const char* code) {
    throw Refusal(400, text("{} {}", field, problem), std::string(field), code);
}

void refuse_unsupported(std::string_view field, const std::string& problem) {
    refuse(field, problem, "unsupported_parameter");
}

bool read_flag(const Json& value, std::string_view field, bool otherwise) {
    if (!value.is_null() && !value.is_bool()) refuse(field, "must be true or false");
    return value.is_null() ? otherwise : value.boolean(field);
}

std::optional<int64_t> read_integer(const Json& value, std::string_view field, int64_t low, int64_t high) {
    if (value.is_null()) return std::nullopt;
    if (value.is_integer() && value.integer(field) >= low && value.integer(field) <= high) return value.integer(field);
    // A client that keeps its settings as floats sends 40.0.
    if (value.is_number() && !value.is_integer()) {
        const double number = value.number(field);
        if (number == std::trunc(number) && std::abs(number) < kExactBelow && number >= static_cast<double>(low) &&
            number <= static_cast<double>(high))
            return static_cast<int64_t>(number);
    }
    refuse(field, text("must be a whole number from {} to {}", low, high));
}

Fields::Fields(std::string body) {
    replace_lone_surrogates(body);
    body_ = Json::parse(body, "the request");
    body_.object("the request");
}

const Json& Fields::operator[](std::string_view name) {
    read_.push_back(name);
    return body_[name];
}

const Json& Fields::object(std::string_view name) {
    const Json& value = (*this)[name];
    if (!value.is_null() && !value.is_object()) refuse(name, "must be an object");
    return value;
}

std::optional<float> Fields::number(std::string_view name, float low, float high) {
    const Json& value = (*this)[name];
    if (value.is_null()) return std::nullopt;
    if (value.is_number() && static_cast<float>(value.number(name)) >= low && value.number(name) <= high)
        return value.number(name);
    refuse(name, text("must be a number from {} to {}", low, high));
}

void Fields::check_unread() {
    static const Json::Object consequential = Json::parse(kConsequential, "").object("");
    for (const auto& [name, value] : body_.object("")) {
        if (value.is_null() || std::ranges::count(read_, name) || std::ranges::count(kHints, name)) continue;
        const auto known = std::ranges::find(consequential, name, &Json::Object::value_type::first);
        if (known == consequential.end()) {
            note_ignored("the unknown field " + excerpt(name));
        } else if (const Json& neutral = known->second; !are_equal(value, neutral)) {
            refuse_unsupported(name, "is not supported here; leave it out" +
                                         (neutral.is_null() ? "" : ", or set it to " + neutral.dump()));
        }
    }
}

void Fields::note_ignored(std::string what) {
    if (ignored_.size() < kMaxIgnored) ignored_.push_back(std::move(what));
}

}  // namespace kerf::server
