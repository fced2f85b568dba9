#include "runtime/chat/conversation_file.h"

#include <cstring>
#include <utility>

#include "base/cancel.h"
#include "base/checksum.h"
#include "base/error.h"
#include "base/os/disk.h"
#include "runtime/chat/openai_messages.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// Every platform of kerf's is little-endian, as the file is.
struct Preamble {
    char magic[8] = {'K', 'E', 'R', 'F', 'C', 'H', 'A', 'T'};
    uint64_t version = 1;
    uint64_t header_bytes = 0;
};
constexpr Preamble kCurrent;
constexpr size_t kChecksumBytes = 64, kPieceBytes = 4 << 20;

bool has_magic(std::string_view start) { return start.starts_with({kCurrent.magic, sizeof kCurrent.magic}); }

void check_replaceable(const fs::path& path) {
    std::error_code ignored;
    if (!fs::exists(path, ignored) || size_on_disk(path) == 0U || holds_conversation(path)) return;
    throw Error(Status::invalid_argument, "{} exists and is no saved conversation; choose another name", path.string());
}

struct Sections {
    Json header;
    std::span<const uint8_t> state;
};

Sections checked_sections(const MappedFile& file, const std::string& name, const std::atomic<bool>* cancel) {
    if (!has_magic(as_text(file.bytes())))
        throw Error(Status::bad_file, "{} is not a conversation that kerf saved", name);
    const auto damaged = [&] { return Error(Status::bad_file, "{} is damaged or cut short", name); };
    if (file.bytes().size() < sizeof(Preamble) + kChecksumBytes) throw damaged();
    const std::span<const uint8_t> content = file.bytes().first(file.bytes().size() - kChecksumBytes);
    Preamble preamble;
    std::memcpy(&preamble, content.data(), sizeof preamble);
    if (preamble.version > kCurrent.version)
        throw Error(Status::unsupported, "{} is in version {} of the format, and this kerf reads up to {}; update kerf",
                    name, preamble.version, kCurrent.version);
    Checksum checksum = Checksum::sha256();
    for (size_t at = 0; at < content.size(); at += kPieceBytes) {
        throw_if_cancelled(cancel);
        checksum.update(as_text(content).substr(at, kPieceBytes));
    }
    const std::span<const uint8_t> body = content.subspan(sizeof preamble);
    if (checksum.digest() != as_text(file.bytes().last(kChecksumBytes)) || preamble.header_bytes > body.size())
        throw damaged();
    return {Json::parse(as_text(body.first(preamble.header_bytes)), name), body.subspan(preamble.header_bytes)};
}

Json write_header(const ConversationHeader& header) {
    const ChatRequest& request = header.request;
    return Json::Object{{"model", Json::Object{{"name", header.model_name}, {"fingerprint", header.model_fingerprint}}},
                        {"messages", write_history(request.messages)},
                        {"tools", request.tools},
                        {"variables", request.variables},
                        {"began", request.began ? Json(*request.began) : Json()},
                        {"tokens", Json::Array(header.tokens.begin(), header.tokens.end())},
                        {"state", header.state_layout ? Json(*header.state_layout) : Json()}};
}

ConversationHeader read_header(const Json& json) {
    ConversationHeader header{.model_name = json["model"]["name"].string("model.name"),
                              .model_fingerprint = json["model"]["fingerprint"].string("model.fingerprint"),
                              .request = {.messages = read_history(json["messages"]),
                                          .tools = read_tools(json["tools"]),
                                          .variables = json["variables"]}};
    if (const Json& began = json["began"]; !began.is_null()) header.request.began = began.integer("began");
    for (const Json& entry : json["tokens"].array("tokens")) {
        const int64_t token = entry.integer("a token");  // the cells of images are negative
        if (!std::in_range<int>(token)) throw Error(Status::bad_file, "no model has the token {}", token);
        header.tokens.push_back(static_cast<int>(token));
    }
    if (const Json& layout = json["state"]; !layout.is_null()) header.state_layout = layout.string("state");
    return header;
}

}  // namespace

bool holds_conversation(const fs::path& path) {
    return size_on_disk(path) && has_magic(read_file(path, sizeof kCurrent.magic));
}

void write_conversation_file(const fs::path& path, const ConversationHeader& header,
                             const std::function<void(const StateSink&)>& write_state,
                             const std::atomic<bool>* cancel) {
    check_replaceable(path);
    const std::string document = write_header(header).dump();
    Json::parse(document, "the conversation");  // what is saved must load, however deeply it nests
    const Preamble preamble{.header_bytes = document.size()};
    try {
        replace_file(fs::weakly_canonical(fs::absolute(path)), Readers::owner, [&](OpenFile& file) {
            Checksum checksum = Checksum::sha256();
            const auto append = [&](std::string_view bytes) {
                throw_if_cancelled(cancel);
                checksum.update(bytes);
                file.append(bytes);
            };
            append({reinterpret_cast<const char*>(&preamble), sizeof preamble});
            append(document);
            if (header.state_layout) write_state([&](std::span<const uint8_t> bytes) { append(as_text(bytes)); });
            file.append(checksum.digest());
        });
    } catch (const DiskError& error) {
        throw Error(Status::io, "cannot save {}: {}", path.string(), error.reason.message());
    } catch (const fs::filesystem_error& error) {
        throw Error(Status::io, "cannot save {}: {}", path.string(), error.code().message());
    }
}

SavedConversation::SavedConversation(const fs::path& path, const std::atomic<bool>* cancel) : file_(path) {
    const Sections sections = checked_sections(file_, path.string(), cancel);
    state_ = sections.state;
    try {
        header_ = read_header(sections.header);
    } catch (const Error& error) {
        throw Error(Status::bad_file, "{}: {}", path.string(), error.what());
    }
}

}  // namespace kerf
