#include "cli/chat/session.h"
#include "cli/commands.h"

namespace kerf::cli {

void chat(Flags& flags) {
    Loader loader(flags);
    ChatStart start;
    flags.phrase("MESSAGE", "The first message", start.message);
    flags.option("--load", "FILE", "Go on from a conversation that /save has written", text_into(start.saved));
    start.add_history_flag(flags);
    ReplyFlags reply_flags(flags);
    loader.add_options(flags);
    flags.parse();
    hold_chat(loader, reply_flags, start);
}

}  // namespace kerf::cli
