// Saved conversations, which are loaded and continued. No mutation gets past the checksum, so an input that begins with
// a brace is only the header, and gets the rest of a whole file. Another input gets the checksum alone.
#include "base/checksum.h"
#include "base/numeric.h"
#include "base/os/files.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/quant/files.h"
#include "tests/runtime/conversation/chat_model.h"

namespace kerf::fuzz {
namespace {

constexpr size_t kPreambleBytes = 24, kChecksumBytes = 64;
constexpr int kContext = 128;

struct Chat {
    test::ChatModel model{"qwen3_5_vision"};
    test::Talker talker{model.path(), {.context = kContext, .image_tokens = 4}, 0};
    ModelIdentity identity = ModelIdentity::of(*talker.checkpoint, {});
    test::TempFolder folder;
};

Chat& chat() {
    static Chat only;
    return only;
}

std::string saved(const Conversation& conversation) {
    const std::filesystem::path path = chat().folder.path() / "seed.kerf";
    save_conversation(path, conversation, chat().talker.prompts, chat().talker.engine, chat().identity);
    const std::string file = read_file(path);
    return file.substr(0, file.size() - kChecksumBytes);
}

std::string header_of(const std::string& file) {
    return file.substr(kPreambleBytes, load_unaligned<uint64_t>(file.data() + kPreambleBytes - sizeof(uint64_t)));
}

std::string file_around(std::string_view header) {
    const Json tokens = Json::parse(header, "the header")["tokens"];
    const size_t count = tokens.is_array() ? std::min<size_t>(tokens.array("tokens").size(), kContext) : 0;
    return text("KERFCHAT{}{}{}", test::bytes_of<uint64_t>({1, header.size()}), header,
                std::string(chat().talker.engine.state_bytes(count), '\0'));
}

}  // namespace

std::vector<std::string> seeds() {
    Conversation conversation = chat().talker.new_conversation();
    std::vector<std::string> inputs{saved(conversation)};
    conversation.add({Role::system, {"Be"}});
    conversation.add({Role::user, {test::image_named("palette.png"), "Hi"}});
    chat().talker.reply(conversation);
    inputs.push_back(header_of(saved(conversation)));
    conversation.set_request(ChatRequest::from_openai(Json::parse(R"({"chat_template_kwargs": {"a": 1},
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "messages": [{"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
                     {"role": "tool", "tool_call_id": "c", "content": "b"}]})",
                                                                  "the request")));
    inputs.push_back(header_of(saved(conversation)));
    return inputs;
}

void parse(std::string_view input) {
    const std::string content = input.starts_with('{') ? file_around(input) : std::string(input);
    Checksum checksum = Checksum::sha256();
    checksum.update(content);
    Engine& engine = chat().talker.engine;
    Conversation conversation = chat().talker.new_conversation();
    load_conversation(chat().folder.write("input.kerf", content + checksum.digest()), conversation, engine,
                      chat().identity);
    conversation.add({Role::user, {"?"}});
    const Language& language = chat().talker.language;
    may_refuse([&] {
        reply_to(conversation, chat().talker.prompts, engine, language, {language.default_sampling(), 1}, {});
    });
}

}  // namespace kerf::fuzz
