// /set: the command line's options for replies, changed within a chat.
#pragma once

#include <map>

#include "cli/replying.h"

namespace kerf::cli {

class ChatSettings {
public:
    explicit ChatSettings(const ReplyFlags& given);

    const ReplyFlags& current() const { return current_; }
    const std::vector<DeclaredFlag>& options() const { return options_; }
    std::vector<std::string> names() const;  // without their dashes

    struct Change {
        std::string name, value;
    };

    // From "NAME VALUE", also as Ollama spells it. Throws Status::invalid_argument for an unknown name.
    Change parse(std::string_view words) const;

    // The value "default" goes back to what the chat began with. A bad one throws, and changes nothing.
    void apply(const Change& change);

private:
    bool takes_value(const std::string& name) const;

    const ReplyFlags given_;
    ReplyFlags current_;
    std::vector<DeclaredFlag> options_;
    std::map<std::string, std::string> changes_;
};

}  // namespace kerf::cli
