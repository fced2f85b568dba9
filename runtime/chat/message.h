// A message of a chat, whichever protocol it came by.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json.h"
#include "runtime/images/image_file.h"

namespace kerf {

enum class Role : uint8_t { system, user, assistant, tool };

// `developer` is `system`. Throws Status::invalid_argument, with `what`, for an unknown word.
Role parse_role(std::string_view word, std::string_view what);
const char* role_name(Role role);

// Whoever reads one from outside checks it, once: its text is UTF-8, its calls have names, and a system message holds
// no image.
struct Message {
    using Part = std::variant<std::string, ImageFile>;

    struct Call {
        std::string id;  // may be empty
        std::string name;
        Json arguments;  // an object
        Json extra;      // as in a message
    };

    Role role = Role::user;
    std::vector<Part> parts;
    std::optional<std::string> reasoning;
    std::vector<Call> calls;
    std::string call_id;  // of the call that a tool's result answers; may be empty

    // Null, or an object of further members, such as `name`, which mean something only to the template.
    Json extra;

    // In a history that was set or loaded, the JSON that it was read from, so that it is given back as it came.
    std::shared_ptr<const Json> original;

    // The images and then the text. Throws Status::invalid_argument if that makes no valid message.
    static Message checked(Role role, std::string_view text, std::span<const ImageFile> images = {});

    std::string text() const;  // of all parts, joined
    bool has_images() const;
};

using Messages = std::vector<Message>;

}  // namespace kerf
