#include <algorithm>
#include <utility>

#include "base/os/bus_error_handler.h"
#include "base/os/files.h"
#include "runtime/api/shared_model.h"
#include "runtime/chat/conversation_file.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/chat/thinking.h"

struct kerf_chat {
    std::shared_ptr<const kerf::api::SharedModel> shared;
    kerf::Conversation conversation;
    std::string history;                        // as kerf_chat_get_history last gave it
    std::optional<kerf::FileVersion> own_file;  // the last that it has loaded or saved
    int dropped = 0;                            // messages that the last prompt left out
    std::atomic<bool> busy = false;

    kerf::LoadedModel& model() const { return *shared->loaded; }
};

namespace kerf::api {
namespace {

// Refuses a second use of a chat, from a callback or from another thread, instead of corrupting it.
class ChatInUse {
public:
    explicit ChatInUse(kerf_chat* chat) : chat_(required(chat, "chat")) {
        if (chat->busy.exchange(true))
            throw Error(Status::invalid_argument, "this chat is busy with another call; wait until that returns");
    }
    ChatInUse(const ChatInUse&) = delete;
    ChatInUse& operator=(const ChatInUse&) = delete;
    ~ChatInUse() { chat_->busy = false; }

private:
    kerf_chat* chat_;
};

template <class Body>
kerf_status using_chat(kerf_chat* chat, const Body& body) {
    return guarded([&] {
        const ChatInUse in_use(chat);
        body();
    });
}

// Null for NULL.
Json parse_argument(const char* document, const char* name) {
    Json parsed;
    if (document) reading_request([&] { parsed = Json::parse(document, name); });
    return parsed;
}

// Each is read now, so that a bad one never enters the history.
std::vector<ImageFile> checked_images(const kerf_message& message, const ImageReader& reader) {
    std::vector<ImageFile> files;
    for (size_t i = 0; i < message.image_count; ++i) {
        const kerf_image& image = required(message.images, "images")[i];
        files.emplace_back(std::string(static_cast<const char*>(required(image.bytes, "bytes")), image.byte_count));
        reader.read(files.back(), text("images[{}]", i));
    }
    return files;
}

// Returns those that it had.
Json exchange_tools(Conversation& conversation, Json tools) {
    ChatRequest request = conversation.request();
    std::swap(request.tools, tools);
    conversation.set_request(std::move(request));
    return tools;
}

using Generator = decltype(&LoadedModel::reply);

// `next` becomes the chat's conversation if a reply begins. Returns the calls to make.
std::vector<Reply::ToolCall> reply(kerf_chat& chat, Generator generate, Conversation next, ReplyCall call) {
    call.listener.on_dropped = [&chat](int messages) {
        if (messages > std::exchange(chat.dropped, messages))
            chat.shared->warn(
                text("the chat has outgrown the context, so its oldest {} messages are left out", messages));
    };
    const bool hides_tools = call.options.tool_choice && std::string_view(call.options.tool_choice) == "none";
    const Json tools = hides_tools ? exchange_tools(next, nullptr) : Json();
    const ReplyOutcome outcome = (chat.model().*generate)(next, call.generation, call.listener);
    if (hides_tools) exchange_tools(next, tools);
    if (!outcome.is_withdrawn()) chat.conversation = std::move(next);
    if (!call.conclude(outcome, chat.model().engine().context(), chat.dropped)) return {};
    return outcome.reply.tool_calls;
}

kerf_status reply_and_call_tools(kerf_chat* chat, Generator generate, const kerf_reply_options* options,
                                 kerf_reply_info* info) {
    return guarded([&] {
        std::optional<ChatInUse> in_use(std::in_place, chat);
        const ReplyCall call(chat->model().language(), options, info);
        const std::vector<Reply::ToolCall> tool_calls = reply(*chat, generate, chat->conversation, call);
        in_use.reset();
        if (!call.options.on_tool_call) return;
        for (const Reply::ToolCall& tool : tool_calls)
            call.options.on_tool_call(tool.name.c_str(), tool.arguments_object().dump().c_str(), call.options.user);
    });
}

// Whether to replace a file is for the host to ask. But saving a chat in which nothing was said, over a file that it
// has never seen, is a load that went astray or failed.
void check_not_wiping(const kerf_chat& chat, const char* path) {
    if (!holds_conversation(path) || FileVersion::of(path) == chat.own_file) return;
    if (std::ranges::all_of(chat.conversation.messages(),
                            [](const Message& said) { return said.role == Role::system; }))
        throw Error(Status::invalid_argument,
                    "{} holds a conversation, and this chat is empty; load the file, remove it, or choose another name",
                    path);
}

}  // namespace
}  // namespace kerf::api

using namespace kerf;
using namespace kerf::api;

kerf_status kerf_chat_new(kerf_model* model, const kerf_chat_options* options, kerf_chat** chat) {
    return guarded([&] {
        *required(chat, "chat") = nullptr;
        const kerf_chat_options known = read_struct(options, "kerf_chat_options");
        ChatRequest request{.tools = read_tools(parse_argument(known.tools, "tools")),
                            .variables = parse_argument(known.variables, "variables")};
        request.overflow = static_cast<Overflow>(choice(known.overflow, {"refuse", "drop"}, "overflow"));
        if (known.think) request.set_thinking(parse_thinking(known.think));
        required(model, "model")->shared->loaded->check_use(ModelUse::text);
        Conversation conversation(model->shared->loaded->language().chat_template());
        conversation.set_request(std::move(request));
        if (known.think && !takes_thinking(conversation.chat_template()))
            model->shared->warn("`think` has no effect: this model's chat template has no setting for reasoning");
        if (known.system) conversation.add(Message::checked(Role::system, known.system));
        *chat = new kerf_chat{model->shared, std::move(conversation)};
    });
}

void kerf_chat_free(kerf_chat* chat) { delete chat; }

kerf_status kerf_chat_add(kerf_chat* chat, const kerf_message* message) {
    return using_chat(chat, [&] {
        const kerf_message known = read_struct(required(message, "message"), "kerf_message");
        const Role role = known.role ? parse_role(known.role, "role") : Role::user;
        const char* words = required(known.text, "text");
        chat->conversation.add(Message::checked(role, words, checked_images(known, chat->model().engine().images())));
    });
}

kerf_status kerf_chat_reply(kerf_chat* chat, const kerf_reply_options* options, kerf_reply_info* info) {
    return reply_and_call_tools(chat, &LoadedModel::reply, options, info);
}

kerf_status kerf_chat_continue(kerf_chat* chat, const kerf_reply_options* options, kerf_reply_info* info) {
    return reply_and_call_tools(chat, &LoadedModel::go_on, options, info);
}

kerf_status kerf_chat_count_tokens(kerf_chat* chat, size_t* count) {
    return using_chat(chat, [&] {
        *required(count, "count") = 0;
        *count = chat->model().prompts().count_tokens(chat->conversation);
    });
}

kerf_status kerf_chat_send(kerf_chat* chat, const char* text, kerf_text_callback on_answer, void* user) {
    return using_chat(chat, [&] {
        Conversation next = chat->conversation;
        next.add(Message::checked(Role::user, required(text, "text")));
        const kerf_reply_options options{.size = sizeof options, .on_answer = on_answer, .user = user};
        reply(*chat, &LoadedModel::reply, std::move(next), ReplyCall(chat->model().language(), &options, nullptr));
    });
}

kerf_status kerf_chat_drop_reply(kerf_chat* chat) {
    return using_chat(chat, [&] { chat->conversation.drop_reply(); });
}

kerf_status kerf_chat_get_history(kerf_chat* chat, const char** messages) {
    return using_chat(chat, [&] {
        required(messages, "messages");
        chat->history = write_history(chat->conversation.messages()).dump();
        *messages = chat->history.c_str();
    });
}

kerf_status kerf_chat_set_history(kerf_chat* chat, const char* messages) {
    return using_chat(chat, [&] {
        ChatRequest request = chat->conversation.request();
        request.messages = read_history(parse_argument(required(messages, "messages"), "messages"));
        chat->conversation.set_request(std::move(request));
    });
}

kerf_status kerf_chat_save(kerf_chat* chat, const char* path, const kerf_cancel* cancel) {
    return using_chat(chat, [&] {
        check_not_wiping(*chat, required(path, "path"));
        chat->model().save(path, chat->conversation, flag_of(cancel));
        chat->own_file = FileVersion::of(path);
    });
}

kerf_status kerf_chat_load(kerf_chat* chat, const char* path, const kerf_cancel* cancel) {
    return using_chat(chat, [&] {
        required(path, "path");
        const BusErrorHandler for_mapped_files;
        const Restored restored = chat->model().load(path, chat->conversation, flag_of(cancel));
        chat->own_file = FileVersion::of(path);
        if (!restored.note.empty()) chat->shared->warn(restored.note);
    });
}
