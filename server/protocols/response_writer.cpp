#include "server/protocols/response_writer.h"

#include <random>
#include <utility>

#include "base/text.h"

namespace kerf::server {

std::string random_id() {
    std::random_device random;
    return text("{:08x}{:08x}{:08x}", random(), random(), random());
}

std::string typed_event(const std::string& type, Json::Object members) {
    members.emplace(members.begin(), "type", type);
    return text("event: {}\ndata: {}\n\n", type, Json(std::move(members)).dump());
}

const char* finish_reason(Finish finish) {
    return finish == Finish::stop ? "stop" : finish == Finish::tool_calls ? "tool_calls" : "length";
}

std::string BlockWriter::add(size_t /*reply*/, const Progress& progress) {
    using Kind = ReplyEvent::Kind;
    std::string out;
    latest_.stats = progress.stats;
    if (!std::exchange(has_begun_, true) && streamed_) out += reply_began();
    for (const ReplyEvent& event : progress.events) {
        const bool is_call = event.kind == Kind::tool_call;
        const Kind kind = event.kind == Kind::tool_arguments ? Kind::tool_call : event.kind;
        if (is_call || blocks_.empty() || blocks_.back().kind != kind) {
            if (streamed_ && !blocks_.empty()) out += block_ended();
            blocks_.push_back({.kind = kind, .name = is_call ? event.text : ""});
            if (streamed_) out += block_began();
        }
        if (is_call) continue;
        blocks_.back().text += event.text;
        if (streamed_) out += block_grew(event.text);
    }
    latest_.finish = progress.finish;  // only now, since it does not concern the blocks that were closed above
    latest_.stop_string = progress.stop_string;
    if (!streamed_ || progress.finish == Finish::not_yet) return out;
    if (!blocks_.empty()) out += block_ended();
    return out + reply_ended();
}

}  // namespace kerf::server
