#include "server/protocols/protocol.h"

#include "base/error.h"
#include "base/setting.h"
#include "runtime/chat/openai_messages.h"

namespace kerf::server {
namespace {

constexpr size_t kMaxSaltBytes = 1024;

std::string read_salt(const Json& given, size_t client) {
    if (given.is_null()) return text("{}", client);
    if (!given.is_string() || given == "" || given.string("").size() > kMaxSaltBytes)
        refuse("cache_salt", text("must be a string of 1 to {} bytes", kMaxSaltBytes));
    return text("{}:{}", client, given.string(""));
}

// Clients look for OpenAI's opening words to tell that they should shorten the conversation.
[[noreturn]] void refuse_length(std::string_view field, int context, std::string_view excess) {
    throw Refusal(400, text("this model's maximum context length is {} tokens, but {}", context, excess),
                  std::string(field), "context_length_exceeded");
}

}  // namespace

void check_length(const std::vector<int>& prompt, std::string_view field, const ServedModel& model) {
    const int context = model.loaded->engine().context();
    if (prompt.empty()) refuse(field, "must give at least one token");
    if (std::ssize(prompt) < context) return;
    refuse_length(field, context,
                  text("the prompt has {} tokens and a reply needs one more; shorten it, or raise the server's {}",
                       prompt.size(), setting(Setting::context)));
}

Work read_work(const Protocol& protocol, std::string body, const ServedModel& model, size_t client, int most_replies,
               const std::function<void(const std::string&)>& ignored) {
    Work work;
    try {
        reading_request([&] {
            Fields fields(std::move(body));
            fields["model"];  // by which `model` was chosen
            if (const ModelFacts& facts = model.loaded->facts(); facts.embedding_dimensions && protocol.writes_text)
                throw Refusal(400, text("{} is an embedding model, which writes no text", model.name), "model");
            work = protocol.read({fields, model, read_salt(fields["cache_salt"], client), most_replies});
            for (const std::string& what : fields.ignored()) ignored(what);
        });
    } catch (const Error& error) {
        if (error.status() != Status::context_full) throw;
        refuse_length(protocol.prompt_field, model.loaded->engine().context(), error.what());
    }
    return work;
}

}  // namespace kerf::server
