#include "runtime/conversation_file.h"

#include <cstring>

#include "base/cancel.h"
#include "base/checksum.h"
#include "base/error.h"
#include "base/os/disk.h"
#include "base/os/files.h"
#include "runtime/version.h"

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

bool has_magic(const MappedFile& file) {
    return as_text(file.bytes()).starts_with({kCurrent.magic, sizeof kCurrent.magic});
}

std::string state_layout(const Engine& engine, const ModelIdentity& model) {
    return text("kerf {}, {}, settings {}", version(), engine.state_layout(), model.settings());
}

// The items of the layout `other` that `layout` does not have at the same place.
std::string lacking_in(const std::string& layout, const std::string& other) {
    const std::vector<std::string> known = split(layout, ','), items = split(other, ',');
    std::vector<std::string> lacking;
    for (size_t i = 0; i < items.size(); ++i)
        if (i >= known.size() || items[i] != known[i]) lacking.push_back(items[i].substr(items[i].starts_with(' ')));
    return "(" + join(lacking, ", ") + ")";
}

void check_replaceable(const fs::path& path) {
    std::error_code ignored;
    if (!fs::exists(path, ignored)) return;
    if (const std::optional<uint64_t> size = size_on_disk(path); size && (size == 0 || has_magic(MappedFile(path))))
        return;
    throw Error(Status::invalid_argument, "{} exists and is no saved conversation; choose another name", path.string());
}

struct Sections {
    Json header;
    std::span<const uint8_t> state;
};

Sections checked_sections(const MappedFile& file, const std::string& name, const std::atomic<bool>* cancel) {
    if (!has_magic(file)) throw Error(Status::bad_file, "{} is not a conversation that kerf saved", name);
    const auto damaged = [&] { return Error(Status::bad_file, "{} is damaged or cut short", name); };
    if (file.bytes().size() < sizeof(Preamble) + kChecksumBytes) throw damaged();
    const std::span<const uint8_t> content = file.bytes().first(file.bytes().size() - kChecksumBytes);
    Preamble preamble;
    std::memcpy(&preamble, content.data(), sizeof preamble);
    if (preamble.version > kCurrent.version)
        throw Error(Status::unsupported, "{} is in version {} of the format, and kerf {} reads up to {}; update kerf",
                    name, preamble.version, version(), kCurrent.version);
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

Restored restore_state(const Sections& file, const std::string& name, Engine& engine, const ModelIdentity& model) {
    std::vector<int> tokens;
    for (const Json& entry : file.header["tokens"].array(name + ": tokens")) {
        const int64_t token = entry.integer(name + ": a token");
        if (token < INT32_MIN || token >= engine.vocabulary())  // the cells of images are negative
            throw Error(Status::bad_file, "{} has the token {}, which the model has not", name, token);
        tokens.push_back(static_cast<int>(token));
    }
    const auto unusable = [&](const std::string& reason) {
        return Restored{0, text("the next reply reads the conversation anew, because {} {}", name, reason)};
    };
    if (file.header["state"].is_null())
        return file.header["messages"] == Json::Array() ? Restored() : unusable("holds only the messages");
    const std::string &saved = file.header["state"].string(name + ": state"), here = state_layout(engine, model);
    if (saved != here)
        return unusable(
            text("holds the state for {}, and this has {}", lacking_in(here, saved), lacking_in(saved, here)));
    if (std::ssize(tokens) > engine.context())
        return unusable(text("holds {} tokens, and the context is {}", tokens.size(), engine.context()));
    if (file.state.size() != engine.state_bytes(tokens.size()))
        throw Error(Status::bad_file, "{} has {} bytes of state, which do not go with its {} tokens", name,
                    file.state.size(), tokens.size());
    engine.import_state(0, tokens, file.state);
    return {static_cast<int>(tokens.size())};
}

}  // namespace

int save_conversation(const fs::path& path, const Conversation& conversation, Engine& engine,
                      const ModelIdentity& model, const std::atomic<bool>* cancel) {
    check_replaceable(path);
    const int held = engine.reuse_prefix(0, conversation.likely_next_prompt(engine.images()));
    const std::span<const int> tokens = engine.tokens(0);
    const ChatRequest& request = conversation.request();
    const std::string header =
        Json(Json::Object{{"model", Json::Object{{"name", model.name()}, {"fingerprint", model.fingerprint()}}},
                          {"messages", request.messages},
                          {"tools", request.tools},
                          {"variables", request.variables},
                          {"began", request.began ? Json(*request.began) : Json()},
                          {"tokens", Json::Array(tokens.begin(), tokens.end())},
                          {"state", held ? Json(state_layout(engine, model)) : Json()}})
            .dump();
    Json::parse(header, "the conversation");  // what is saved must load, however deeply it nests
    const Preamble preamble{.header_bytes = header.size()};
    try {
        replace_file(fs::weakly_canonical(fs::absolute(path)), Readers::owner, [&](OpenFile& file) {
            Checksum checksum = Checksum::sha256();
            const auto append = [&](std::string_view bytes) {
                throw_if_cancelled(cancel);
                checksum.update(bytes);
                file.append(bytes);
            };
            append({reinterpret_cast<const char*>(&preamble), sizeof preamble});
            append(header);
            if (held) engine.export_state(0, [&](std::span<const uint8_t> bytes) { append(as_text(bytes)); });
            file.append(checksum.digest());
        });
    } catch (const DiskError& error) {
        throw Error(Status::io, "cannot save {}: {}", path.string(), error.reason.message());
    } catch (const fs::filesystem_error& error) {
        throw Error(Status::io, "cannot save {}: {}", path.string(), error.code().message());
    }
    return held;
}

Restored load_conversation(const fs::path& path, Conversation& conversation, Engine& engine, const ModelIdentity& model,
                           const std::atomic<bool>* cancel) {
    const std::string name = path.string();
    const MappedFile mapped(path);
    const Sections file = checked_sections(mapped, name, cancel);
    const Json& owner = file.header["model"];
    if (const std::string& fingerprint = owner["fingerprint"].string(name + ": model.fingerprint");
        fingerprint != model.fingerprint())
        throw Error(Status::invalid_argument, "{} was saved with another model: {} (weights {:.8}), not {} ({:.8})",
                    name, owner["name"].string(name + ": model.name"), fingerprint, model.name(), model.fingerprint());

    Conversation loaded = conversation;
    try {
        ChatRequest request{file.header["messages"], file.header["tools"], file.header["variables"]};
        if (const Json& began = file.header["began"]; !began.is_null()) request.began = began.integer("began");
        loaded.set_request(std::move(request));
    } catch (const Error& error) {
        throw Error(Status::bad_file, "{}: {}", name, error.what());
    }
    Restored restored = restore_state(file, name, engine, model);
    conversation = std::move(loaded);
    return restored;
}

}  // namespace kerf
