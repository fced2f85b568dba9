#include "runtime/model_facts.h"

#include <algorithm>
#include <map>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"
#include "quant/tensor.h"
#include "runtime/chat/thinking.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

bool is_gguf(const Checkpoint& checkpoint) { return checkpoint.container() == Checkpoint::Container::gguf; }

std::string commonest_type(const Checkpoint& checkpoint) {
    std::map<std::string_view, uint64_t> bytes;
    for (const StoredTensor* tensor : checkpoint.stored().all()) bytes[tensor->dtype] += tensor->size;
    return std::string(std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first);
}

// A mix such as Q4_K_M is no tensor's type. Empty if the name has none.
std::string type_in_name(const fs::path& file) {
    std::string stem = file.stem().string(), found;
    std::ranges::replace(stem, '.', '-');
    for (const std::string& part : split(stem, '-')) {
        const std::string letters = ascii::lower(part.substr(0, part.find_first_of("0123456789")));
        if (letters.size() < part.size() && (letters == "q" || letters == "iq" || letters == "tq")) found = part;
    }
    return found;
}

std::string quantization_of(const Checkpoint& checkpoint, Quantize quantize) {
    std::string stored = is_gguf(checkpoint) ? type_in_name(checkpoint.path()) : "";
    const Json& settings = checkpoint.config()["quantization_config"];
    if (const Json& method = settings["quant_method"]; method.is_string()) {
        stored = method.string("");
        for (const Json* bits : {&settings["bits"], &settings["config_groups"]["group_0"]["weights"]["num_bits"]})
            if (bits->is_integer()) stored += text(" {}-bit", bits->integer(""));
    }
    if (stored.empty()) stored = commonest_type(checkpoint);
    constexpr const char* kOwn[] = {"", "fp8", "int8", "int4"};
    const bool applies = quantize != Quantize::none && (stored == "BF16" || stored == "F16" || stored == "F32");
    return applies ? kOwn[static_cast<size_t>(quantize)] : stored;
}

// A model whose template has no setting for it may still reason always.
bool reasons_with(const ChatTemplate& chat) {
    if (!marks_reasoning(chat.reply_format())) return false;
    if (takes_thinking(chat)) return true;
    try {
        return ReplyParser::create(chat.reply_format(), chat.render({{Message{Role::user, {"a"}}}}), {})
            ->in_reasoning();
    } catch (const Error&) {
        return false;  // whoever starts a chat is told why
    }
}

}  // namespace

// In the hub's cache a model's folder is "models--org--name/snapshots/REVISION".
std::string model_name(const Checkpoint& checkpoint) {
    if (const Json& own = checkpoint.config()["general.name"]; own.is_string()) return own.string("");
    if (is_gguf(checkpoint)) return checkpoint.path().stem().string();
    const fs::path folder = fs::weakly_canonical(checkpoint.path());
    std::string cached = folder.parent_path().parent_path().filename().string();
    constexpr std::string_view kPrefix = "models--";
    if (!cached.starts_with(kPrefix)) return folder.filename().string();
    if (const size_t dashes = cached.find("--", kPrefix.size()); dashes != cached.npos) cached.replace(dashes, 2, "/");
    return cached.substr(kPrefix.size());
}

ModelFacts ModelFacts::of(const Checkpoint& checkpoint, const ModelInfo& info, Quantize quantize,
                          const TemplateOrError& chat_template) {
    ModelFacts facts{.name = model_name(checkpoint),
                     .architecture = info.architecture,
                     .quantization = quantization_of(checkpoint, quantize),
                     .trained_context = info.max_context,
                     .embedding_dimensions = info.pooling ? info.width : 0,
                     .has_vision = info.vision != nullptr,
                     .has_draft_head = info.no_draft_head.empty()};
    if (const auto* chat = std::get_if<ChatTemplate>(&chat_template); chat && !info.pooling) {
        facts.chats = true;
        facts.takes_tools = chat->takes_tools() && chat->reply_format() != ReplyFormat::plain;
        facts.reasons = reasons_with(*chat);
    }
    return facts;
}

}  // namespace kerf
