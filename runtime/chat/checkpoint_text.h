// Reading the small files and metadata that describe how a checkpoint chats.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "quant/containers/model_files.h"

namespace kerf {

// A dangling link, as an unfinished download leaves, counts as present, so that reading it reports the fault.
inline bool is_present(const std::filesystem::path& file) {
    std::error_code ignored;
    return std::filesystem::exists(std::filesystem::symlink_status(file, ignored));
}

inline Json read_if_present(const std::filesystem::path& file) {
    return is_present(file) ? read_model_json(file) : Json();
}

// A token as tokenizer_config.json gives it: a string, or an object with the string as its content.
inline std::optional<std::string> token_spelling(const Json& token) {
    const Json& spelling = token.is_object() ? token["content"] : token;
    return spelling.is_string() ? std::optional(spelling.string("")) : std::nullopt;
}

}  // namespace kerf
