#include "runtime/chat/thinking.h"

#include "base/error.h"

namespace kerf {

bool takes_thinking(const ChatTemplate& chat_template) {
    const auto prompt = [&](Thinking thinking) {
        ChatRequest request{{Message{Role::user, {"a"}}}};
        request.set_thinking(thinking);
        return chat_template.render(request);
    };
    try {
        return prompt(Thinking::off) != prompt(Thinking::high);
    } catch (const Error&) {
        return true;  // a template that refuses the probe may well take the user's own conversation
    }
}

}  // namespace kerf
