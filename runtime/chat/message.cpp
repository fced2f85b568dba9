#include "runtime/chat/message.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

constexpr const char* kRoleNames[] = {"system", "user", "assistant", "tool"};  // in the enum's order

}  // namespace

Role parse_role(std::string_view word, std::string_view what) {
    if (word == "developer") return Role::system;
    const auto* found = std::find(std::begin(kRoleNames), std::end(kRoleNames), word);
    if (found == std::end(kRoleNames))
        throw Error(Status::invalid_argument, "{} must be system, developer, user, assistant or tool, but is {}", what,
                    excerpt(word));
    return static_cast<Role>(found - kRoleNames);
}

const char* role_name(Role role) { return kRoleNames[static_cast<size_t>(role)]; }

Message Message::checked(Role role, std::string_view text, std::span<const ImageFile> images) {
    if (const size_t at = find_invalid_utf8(text); at != text.npos)
        throw Error(Status::invalid_argument, "the message is not UTF-8, from byte {} on", at);
    if (role == Role::system && !images.empty())
        throw Error(Status::invalid_argument, "a system message cannot hold an image");
    Message message{role, {images.begin(), images.end()}};
    message.parts.emplace_back(std::string(text));
    return message;
}

std::string Message::text() const {
    std::string joined;
    for (const Part& part : parts)
        if (const auto* words = std::get_if<std::string>(&part)) joined += *words;
    return joined;
}

bool Message::has_images() const {
    return std::ranges::any_of(parts, [](const Part& part) { return std::holds_alternative<ImageFile>(part); });
}

}  // namespace kerf
