#include "runtime/chatting.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/error.h"
#include "runtime/chat/conversation_file.h"
#include "runtime/chat/formats/stream_parser.h"
#include "runtime/engine/constraining.h"
#include "runtime/version.h"

namespace kerf {
namespace {

std::string state_layout(const Engine& engine, const ModelIdentity& model) {
    return text("kerf {}, {}, settings {}", version(), engine.state_layout(), model.settings());
}

// The items of the layout `other` that `layout` does not have at the same place.
std::string lacking_in(const std::string& layout, const std::string& other) {
    const std::vector<std::string> known = split(layout, ','), items = split(other, ',');
    std::vector<std::string> lacking;
    for (size_t i = 0; i < items.size(); ++i)
        if (i >= known.size() || items[i] != known[i]) lacking.push_back(items[i].substr(items[i].starts_with(' ')));
    return "(" + join(lacking, ", ") + ")";
}

// Empty if there can be none.
std::vector<int> likely_next_prompt(const Conversation& conversation, const PromptBuilder& prompts) {
    try {
        return prompts.chat(conversation.with_likely_next()).prompt.tokens;
    } catch (const Error&) {
        return {};  // the next reply will say why
    }
}

Restored restore_state(const SavedConversation& saved, const std::string& name, Engine& engine,
                       const ModelIdentity& model, const std::atomic<bool>* cancel) {
    const ConversationHeader& header = saved.header();
    const std::vector<int>& tokens = header.tokens;
    for (const int token : tokens)
        if (token >= engine.vocabulary())
            throw Error(Status::bad_file, "{} has the token {}, which the model has not", name, token);
    const auto unusable = [&](const std::string& reason) {
        return Restored{0, text("the next reply reads the conversation anew, because {} {}", name, reason)};
    };
    if (!header.state_layout) return header.request.messages.empty() ? Restored() : unusable("holds only the messages");
    const std::string &there = *header.state_layout, here = state_layout(engine, model);
    if (there != here)
        return unusable(
            text("holds the state for {}, and this has {}", lacking_in(here, there), lacking_in(there, here)));
    if (std::ssize(tokens) > engine.context())
        return unusable(text("holds {} tokens, and the context is {}", tokens.size(), engine.context()));
    if (saved.state().size() != engine.state_bytes(tokens.size()))
        throw Error(Status::bad_file, "{} has {} bytes of state, which do not go with its {} tokens", name,
                    saved.state().size(), tokens.size());
    engine.import_state(
        tokens, saved.state(), [&] { saved.file().check_unchanged(); }, cancel);
    return {static_cast<int>(tokens.size())};
}

ReplyOutcome generate(PreparedPrompt prepared, Engine& engine, const Language& language,
                      const GenerationOptions& options, const ReplyListener& listener) {
    if (listener.on_dropped) listener.on_dropped(prepared.dropped);
    Request request{.prompt = std::move(prepared.prompt), .parser = std::move(prepared.parser), .options = options};
    try {
        constrain(request, language, [&] { throw_if_cancelled(listener.cancel); });
    } catch (const Error& error) {
        if (error.status() != Status::cancelled) throw;
        return {.finish = Finish::cancelled};
    }
    return engine.submit(language, std::move(request)).drain(listener);
}

// Most templates trim a message, so the model writes the white space at its end again.
std::string trimmed_space(const std::string& message, std::string_view last_token) {
    if (last_token.empty() || kSpace.find(last_token.back()) != kSpace.npos) return "";
    return message.substr(message.find_last_not_of(kSpace) + 1);
}

// Removes from the front of both what they have in common. Once they differ, `space` is emptied.
void skip_repeated(std::string& space, std::string& answer) {
    const size_t same = std::ranges::mismatch(space, answer).in1 - space.begin();
    space.erase(0, same == answer.size() ? same : space.size());
    answer.erase(0, same);
}

}  // namespace

ReplyOutcome reply_to(Conversation& conversation, const PromptBuilder& prompts, Engine& engine,
                      const Language& language, const GenerationOptions& options, const ReplyListener& listener) {
    conversation.pin_date();
    ReplyOutcome outcome = generate(prompts.chat(conversation), engine, language, options, listener);
    if (!outcome.is_withdrawn()) conversation.add_reply(outcome.reply);
    return outcome;
}

ReplyOutcome continue_reply(Conversation& conversation, const PromptBuilder& prompts, Engine& engine,
                            const Language& language, const GenerationOptions& options, const ReplyListener& listener) {
    conversation.pin_date();
    PreparedPrompt prepared = prompts.chat(conversation.continued());
    const std::string begun = conversation.messages().back().text();
    if (options.constraint && !begun.empty())
        throw Error(Status::invalid_argument,
                    "an answer that has begun cannot be continued under a constraint, which would start it anew");

    std::string space = trimmed_space(begun, language.tokenizer().bytes(prepared.prompt.tokens.back()));
    ReplyListener filter = listener;
    filter.on_event = [&listener, unheard = space](ReplyEvent event) mutable {
        if (event.kind == ReplyEvent::Kind::answer) skip_repeated(unheard, event.text);
        return event.text.empty() || !listener.on_event || listener.on_event(event);
    };
    ReplyOutcome outcome = generate(std::move(prepared), engine, language, options, filter);
    skip_repeated(space, outcome.reply.answer);
    conversation.extend_reply(outcome.reply);
    return outcome;
}

int save_conversation(const std::filesystem::path& path, const Conversation& conversation, const PromptBuilder& prompts,
                      Engine& engine, const ModelIdentity& model, const std::atomic<bool>* cancel) {
    std::vector<int> tokens = likely_next_prompt(conversation, prompts);
    if (!tokens.empty()) tokens.pop_back();  // the next reply computes that in any case, for its logits
    const Scheduler::Pause paused = engine.pause(cancel);
    const PrefixCache::Match prefix = paused.cache().match({.tokens = tokens});
    const int held = prefix.length;
    tokens.resize(held);
    const ConversationHeader header{.model_name = model.name(),
                                    .model_fingerprint = model.fingerprint(),
                                    .request = conversation.request(),
                                    .tokens = std::move(tokens),
                                    .state_layout = held ? std::optional(state_layout(engine, model)) : std::nullopt};
    write_conversation_file(
        path, header, [&](const StateSink& sink) { paused.cache().export_state(prefix, sink); }, cancel);
    return held;
}

Restored load_conversation(const std::filesystem::path& path, Conversation& conversation, Engine& engine,
                           const ModelIdentity& model, const std::atomic<bool>* cancel) {
    const std::string name = path.string();
    const SavedConversation saved(path, cancel);
    const ConversationHeader& header = saved.header();
    if (header.model_fingerprint != model.fingerprint())
        throw Error(Status::invalid_argument, "{} was saved with another model: {} (weights {:.8}), not {} ({:.8})",
                    name, header.model_name, header.model_fingerprint, model.name(), model.fingerprint());

    Conversation loaded(conversation.chat_template());
    try {
        loaded.set_request(header.request);
    } catch (const Error& error) {
        throw Error(Status::bad_file, "{}: {}", name, error.what());
    }
    loaded.set_overflow(conversation.request().overflow);
    Restored restored = restore_state(saved, name, engine, model, cancel);
    conversation = std::move(loaded);
    return restored;
}

}  // namespace kerf
