// A conversation as a document for people and other programs, and a file as a part of a message.
#pragma once

#include <filesystem>

#include "runtime/chat/chat_request.h"

namespace kerf::cli {

// For a name that ends in .json, the body of a request to OpenAI. For any other, Markdown.
std::string exported(const ChatRequest& request, const std::filesystem::path& file);

// Its name, and its text in a code fence. Throws Status::invalid_argument for a file that is empty or no text.
std::string quoted_file(const std::filesystem::path& file);

}  // namespace kerf::cli
