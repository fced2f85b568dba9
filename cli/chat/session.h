// A conversation in the terminal, from loading the model to the user's leaving.
#pragma once

#include "cli/loading.h"
#include "cli/replying.h"

namespace kerf::cli {

struct ChatStart {
    std::optional<std::string> message;
    std::optional<std::string> saved;  // the file of a conversation to go on from
    std::vector<std::string> image_files;
    bool no_history = false;

    void add_history_flag(Flags& flags);
};

void hold_chat(Loader& loader, const ReplyFlags& flags, const ChatStart& start);

}  // namespace kerf::cli
