// Fits messages and tools to what a template can show whole.
#pragma once

#include "runtime/chat/message.h"

namespace kerf {

// Claude Code begins its system prompt with a line for Anthropic's billing. It is no instruction, and it changes with
// each request, so that nothing after it could be reused.
void drop_billing_header(Messages& messages);

// For a template that shows only a first system message: joins all of them into one, at the start.
void join_system_messages(Messages& messages);

// For a template that refuses a chat in which the user says nothing: adds an empty message after the instructions.
void ensure_user_message(Messages& messages);

// For a template that shows no system message: puts a leading one before the text of the user's first message.
void fold_system_message(Messages& messages);

// For a template that would drop or misplace text beside calls.
void move_text_to_reasoning(Message& message);

// For a template that takes only one call in a message. The results have been paired with their calls.
void split_parallel_calls(Messages& messages);

// For a template that shows only a message's content: writes each call there, as JSON in <tool_call> tags.
void append_calls_to_text(Messages& messages);

// For a template that needs OpenAI's wrapping and a description of every tool.
Json with_descriptions(const Json& tools);

}  // namespace kerf
