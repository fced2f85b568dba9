// A chat with a model: the messages so far, and what its template is told besides.
#pragma once

#include <list>

#include "runtime/chat/chat_template.h"

namespace kerf {

// Only a value: the engine finds what it has computed by the tokens, so conversations may be copied, edited and take
// turns on one engine. Whatever throws leaves the conversation as it was.
class Conversation {
public:
    explicit Conversation(const ChatTemplate& chat_template) : template_(chat_template) {}

    const ChatTemplate& chat_template() const { return template_; }
    const ChatRequest& request() const { return request_; }
    const Messages& messages() const { return request_.messages; }

    // There may be no messages yet. Throws Status::unsupported for tools or calls that the template would drop, and
    // Status::invalid_argument if the variables are no object.
    void set_request(ChatRequest request);

    // Takes the time of the new message alone. A result without an id gets that of the first call that is still open.
    void add(Message message);

    // Adds the assistant's message. Its calls get ids that are new to the conversation.
    void add_reply(const Reply& reply);

    // Removes the last message if it is the assistant's, so that another reply can take its place.
    void drop_reply();

    // With its prompt ending within the last message. Throws Status::invalid_argument unless that is the assistant's.
    Conversation continued() const;

    // Adds what a reply to `continued()` has brought to that message.
    void extend_reply(const Reply& more);

    // Removes the user's last message and all that follows it. False if there is none.
    bool drop_turn();

    // Replaces the system message that opens it, if any.
    void set_system(const std::optional<std::string>& instructions);

    void set_overflow(Overflow overflow) { request_.overflow = overflow; }

    // From now on the template shows the present as the date, or a new day would change the prompt's first lines.
    void pin_date();

    // With a message added whose turn it is, so that its prompt begins as the next one will, whatever is said next.
    Conversation with_likely_next() const;

private:
    ChatTemplate template_;
    ChatRequest request_;
    std::list<std::string> open_calls_;  // the ids of the latest message's calls that have no result yet
};

}  // namespace kerf
