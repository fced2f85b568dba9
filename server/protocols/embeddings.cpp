// OpenAI's /v1/embeddings.
#include <charconv>

#include "base/text.h"
#include "server/protocols/request.h"

namespace kerf::server {
namespace {

constexpr size_t kMaxInputs = 2048;

// Of the floats' little-endian bytes.
std::string base64_of(std::span<const float> vector) {
    constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string digits;
    unsigned bits = 0, held = 0;
    for (const std::byte byte : std::as_bytes(vector)) {
        bits = bits << 8 | std::to_integer<unsigned>(byte);
        for (held += 8; held >= 6; held -= 6) digits += kDigits[bits >> (held - 6) & 63];
    }
    if (held) digits += kDigits[bits << (6 - held) & 63];
    return digits + std::string(-digits.size() % 4, '=');
}

// Each is the double with the float's shortest spelling, which halves the body.
Json numbers_of(std::span<const float> vector) {
    Json::Array numbers;
    numbers.reserve(vector.size());
    for (const float number : vector) {
        const std::string spelling = text("{}", number);
        double nearest = number;
        std::from_chars(spelling.data(), spelling.data() + spelling.size(), nearest);
        numbers.emplace_back(nearest);
    }
    return numbers;
}

// A text, a list of token ids, or a list of either.
std::vector<std::vector<int>> read_inputs(const Json& input, const Embedder& embedder, const Engine& engine) {
    if (!input.is_string() && (!input.is_array() || input.array("").empty()))
        refuse("input", "must be a text, a list of token ids, or a list of either");
    const bool is_one = input.is_string() || input.array("")[0].is_number();
    const std::span<const Json> items = is_one ? std::span(&input, 1) : std::span(input.array(""));
    if (items.size() > kMaxInputs) refuse("input", text("has more than {} texts; send them in parts", kMaxInputs));
    std::vector<std::vector<int>> inputs;
    for (const Json& item : items) {
        const std::string name = is_one ? "input" : text("input[{}]", inputs.size());
        inputs.push_back(item.is_string() ? embedder.tokens_of(item.string(""), name, engine.context())
                                          : read_token_ids(item, name, engine.vocabulary()));
        embedder.check_length(inputs.back().size(), name, engine.context());
    }
    return inputs;
}

Work read_embeddings(const Call& call) {
    Fields& fields = call.fields;
    LoadedModel& model = *call.model.loaded;
    if (!model.facts().embedding_dimensions)
        throw Refusal(
            400, text("{} was not made for embeddings; serve one that was, such as Qwen3-Embedding", call.model.name),
            "model");
    EmbeddingOptions options{
        .dimensions = static_cast<int>(fields.integer("dimensions", 1, model.facts().embedding_dimensions).value_or(0)),
        .cache_salt = call.salt};
    if (const Json& name = fields["prompt_name"]; !name.is_null()) options.prompt_name = name.string("prompt_name");
    const Json& format = fields["encoding_format"];
    if (!format.is_null() && format != "float" && format != "base64")
        refuse("encoding_format", "must be float or base64");
    const Embedder embedder = model.embedder(options);
    const std::vector<std::vector<int>> inputs = read_inputs(fields["input"], embedder, model.engine());
    fields.check_unread();

    const auto compute = [&model, embedder, inputs, name = call.model.name,
                          in_base64 = format == "base64"](const std::function<void()>& check_client) -> Json {
        Json::Array data;
        const auto add = [&](const std::vector<float>& vector) {
            check_client();
            Json entry = Json::Object{{"object", "embedding"}, {"index", data.size()}};
            entry.set("embedding", in_base64 ? Json(base64_of(vector)) : numbers_of(vector));
            data.push_back(std::move(entry));
        };
        embedder.embed(model.engine(), inputs, add, nullptr);
        size_t tokens = 0;
        for (const std::vector<int>& input : inputs) tokens += input.size();
        Json body = Json::Object{{"object", "list"}, {"model", name}};
        body.set("data", std::move(data));
        body.set("usage", Json::Object{{"prompt_tokens", tokens}, {"total_tokens", tokens}});
        return body;
    };
    return {.compute_body = compute};
}

}  // namespace

const Protocol kEmbeddings{"/v1/embeddings", "input", read_embeddings, openai_error, /*writes_text=*/false};

}  // namespace kerf::server
