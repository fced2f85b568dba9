#include "tests/runtime/conversation/chat_model.h"

#include "base/os/files.h"
#include "runtime/chat/openai_messages.h"
#include "tests/models/fixture.h"
#include "tests/support/json.h"

namespace kerf::test {

const char* const kChatMlTemplate =
    "{% set state = namespace(last_user=0) %}"
    "{% for m in messages %}{% if m.role == 'user' %}{% set state.last_user = loop.index0 %}{% endif %}{% endfor %}"
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}"
    "{% if m.role == 'tool' %}<|im_start|>user\n<tool_response>{% else %}<|im_start|>{{ m.role + '\\n' }}{% endif %}"
    "{% if m.role == 'assistant' and loop.index0 > state.last_user %}<think>{{ m.reasoning_content }}</think>{% endif "
    "%}"
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ '<|image_pad|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}{% endfor %}<|im_end|>\n"
    "{% endfor %}"
    "<|im_start|>assistant\n<think>";

const char* const kHarmonyTemplate =
    "<|start|>system<|message|>Reasoning: medium<|end|>"
    "{% for m in messages %}"
    "<|start|>{{ 'developer' if m.role == 'system' else m.role }}"
    "{% if m.role == 'assistant' %}<|channel|>final{% endif %}<|message|>{{ m.content }}<|end|>"
    "{% endfor %}"
    "<|start|>assistant";

namespace {

Plan plan_for_a_test(Checkpoint& checkpoint, PlanOptions options, int spare_slots) {
    if (options.devices == "auto") options.devices = "cpu";
    if (options.context == 0) options.context = 1024;
    options.threads = 1;
    options.parallel += spare_slots;  // the planner gives those to cards alone
    Plan plan = make_plan(*Model::describe(checkpoint, {}), options);
    plan.parallel -= spare_slots;
    return plan;
}

}  // namespace

ChatModel::ChatModel(const std::string& fixture, const std::string& chat_template, int variant) {
    Json tokenizer = read_json("tests/data/tokenizer/tokenizer.json");
    Json::Array added = tokenizer["added_tokens"].array("added_tokens");
    int64_t size = added.back()["id"].integer("id") + 1;
    for (const char* spelling : {"<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|call|>", "<|return|>"})
        added.emplace_back(Json::Object{{"id", size++}, {"content", spelling}, {"special", true}});
    Fixture model(fixture);
    if (!model.config["image_token_id"].is_null()) {
        model.config.set("image_token_id", size);
        added.emplace_back(Json::Object{{"id", size++}, {"content", "<|image_pad|>"}, {"special", true}});
        std::filesystem::copy(model.folder / "preprocessor_config.json", path());
    }
    tokenizer.set("added_tokens", added);
    folder_.write("tokenizer.json", tokenizer.dump());
    folder_.write("chat_template.jinja", chat_template);
    folder_.write("generation_config.json", R"({"do_sample": false})");

    const bool nested = !model.config["text_config"].is_null();
    Json decoder = nested ? model.config["text_config"] : model.config;
    decoder.set("vocab_size", size);
    if (!decoder["vocab_size_per_layer_input"].is_null()) decoder.set("vocab_size_per_layer_input", size);
    decoder.set("max_position_embeddings", 8192);
    if (nested)
        model.config.set("text_config", decoder);
    else
        model.config = decoder;
    const char* embedding = nested ? "model.language_model.embed_tokens.weight" : "model.embed_tokens.weight";
    for (const auto& [name, spread] : {std::pair{embedding, 1.75},
                                       {"lm_head.weight", 0.25},
                                       {"model.language_model.embed_tokens_per_layer.weight", 0.25}}) {
        if (!model.tensors.contains(name)) continue;
        FloatTensor& table = model.tensors.at(name);
        table = seeded_floats(text("{} {}", name, variant), 0, spread, {size, table.shape[1]});
    }
    model.files().write(path());
}

Talker::Talker(const std::filesystem::path& path, PlanOptions options, std::optional<uint64_t> snapshot_memory,
               int spare_slots)
    : checkpoint(Checkpoint::open(path)),
      language(*checkpoint),
      engine(plan_for_a_test(*checkpoint, std::move(options), spare_slots), {}, {snapshot_memory}) {}

GenerationStats Talker::reply(Conversation& conversation) {
    const GenerationOptions options{.sampling = language.default_sampling(), .max_tokens = 12, .top_logprobs = 20};
    const ReplyOutcome outcome = reply_to(conversation, prompts, engine, language, options, {});
    logprobs.clear();
    for (const TokenLogprobs& token : outcome.logprobs)
        for (const TokenLogprobs::Entry& entry : token.top) logprobs.push_back(entry.logprob);
    return outcome.stats;
}

Message message_from(std::string_view json) {
    return read_messages(Json::Array{Json::parse(json, "the test's JSON")})[0];
}

ImageFile image_named(const std::string& name) { return ImageFile(read_file("tests/data/images/" + name)); }

}  // namespace kerf::test
