// From the engine's progress to a response in one protocol's shapes.
#pragma once

#include "runtime/engine/request.h"
#include "server/refusal.h"

namespace kerf::server {

// One serves one request, whole or streamed. The strings are server-sent events, and may be empty.
class ResponseWriter {
public:
    virtual ~ResponseWriter() = default;

    // Takes each progress of each reply that the request asked for. For a stream, returns what tells of it.
    virtual std::string add(size_t reply, const Progress& progress) = 0;

    // For a stream: what comes before any progress, in a silence, and in place of the rest after a failure.
    virtual std::string opening() = 0;
    virtual std::string keep_alive() = 0;
    virtual std::string failure(const Refusal& refusal) = 0;

    // Otherwise: the body, once every reply has ended.
    virtual Json whole() const = 0;
};

// 24 hexadecimal digits.
std::string random_id();

// With "event: TYPE", and with the type as the first member of its data.
std::string typed_event(const std::string& type, Json::Object members);

// In the words of OpenAI's chat completions, which the log uses too.
const char* finish_reason(Finish finish);

// For the protocols in which a reply is a list of blocks, each of which a stream announces, fills and closes.
class BlockWriter : public ResponseWriter {
public:
    std::string add(size_t reply, const Progress& progress) final;

protected:
    struct Block {
        ReplyEvent::Kind kind;  // `tool_call` for a call and its arguments
        std::string name;       // of the function
        std::string text;       // or the arguments
    };

    explicit BlockWriter(bool streamed) : streamed_(streamed) {}

    const std::vector<Block>& blocks() const { return blocks_; }
    const Progress& latest() const { return latest_; }  // without its events

    // These are called for a stream alone. The three in the middle concern the last of the blocks.
    virtual std::string reply_began() = 0;
    virtual std::string block_began() = 0;
    virtual std::string block_grew(const std::string& more) = 0;
    virtual std::string block_ended() = 0;
    virtual std::string reply_ended() = 0;

private:
    const bool streamed_;
    bool has_begun_ = false;
    std::vector<Block> blocks_;
    Progress latest_;
};

}  // namespace kerf::server
