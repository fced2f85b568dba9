// What the tests of kerf.h share. They call it through the shared library.
#pragma once

#include <kerf.h>

#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"
#include "tests/support/mentions.h"

namespace kerf::test {

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

template <class Struct>
Struct sized(Struct value = {}) {
    value.size = sizeof value;
    return value;
}

inline ::testing::AssertionResult ok(kerf_status status) {
    if (status == KERF_OK) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << status << ": " << kerf_last_error();
}

inline ::testing::AssertionResult refused(kerf_status status, kerf_status expected,
                                          std::initializer_list<std::string_view> words) {
    if (status != expected) return ::testing::AssertionFailure() << status << ": " << kerf_last_error();
    return mentions(kerf_last_error(), words);
}

inline kerf_model_options on_cpu(kerf_model_options options = {}) {
    options.devices = "cpu";
    options.threads = 2;
    if (!options.context) options.context = 1024;
    return sized(options);
}

inline Owned<kerf_model> open(const std::filesystem::path& path, const kerf_model_options& options = on_cpu()) {
    kerf_model* model = nullptr;
    EXPECT_TRUE(ok(kerf_model_open(path.c_str(), &options, &model)));
    return {model, kerf_model_free};
}

inline Owned<kerf_cancel> new_cancel() {
    kerf_cancel* cancel = nullptr;
    EXPECT_TRUE(ok(kerf_cancel_new(&cancel)));
    return {cancel, kerf_cancel_free};
}

// A chat, and what its callbacks have heard of the last reply.
struct Client {
    explicit Client(kerf_model* model, kerf_chat_options chat_options = {}) {
        kerf_chat* made = nullptr;
        chat_options.size = sizeof chat_options;
        EXPECT_TRUE(ok(kerf_chat_new(model, &chat_options, &made)));
        chat.reset(made);
    }

    template <std::string Client::*Part>
    static bool hear(const char* text, size_t size, void* user) {
        Client& self = *static_cast<Client*>(user);
        EXPECT_EQ(text[size], '\0');
        (self.*Part).append(text, size);
        return !self.on_text || self.on_text();
    }

    kerf_reply_options listening(kerf_reply_options options) {
        answer = reasoning = "";
        options.on_answer = hear<&Client::answer>;
        options.on_reasoning = hear<&Client::reasoning>;
        options.user = this;
        return sized(options);
    }

    kerf_status reply(const kerf_reply_options& options = {}) {
        const kerf_reply_options whole = listening(options);
        return kerf_chat_reply(chat.get(), &whole, &info);
    }

    kerf_status ask(const std::string& text, const kerf_reply_options& options = {}) {
        const kerf_message message{sizeof message, nullptr, text.c_str()};
        EXPECT_TRUE(ok(kerf_chat_add(chat.get(), &message)));
        return reply(options);
    }

    std::string history() const {
        const char* messages = "";
        EXPECT_TRUE(ok(kerf_chat_get_history(chat.get(), &messages)));
        return messages;
    }

    Owned<kerf_chat> chat{nullptr, kerf_chat_free};
    std::string answer, reasoning;
    std::function<bool()> on_text;
    kerf_reply_info info = sized<kerf_reply_info>();
};

}  // namespace kerf::test
