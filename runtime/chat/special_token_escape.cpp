#include "runtime/chat/special_token_escape.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

// A sentinel is a byte that UTF-8 never uses, then the character's code in four continuation bytes. Neither a request
// nor a template can hold one, and Jinja takes it for a single character that no operation changes.
constexpr char kSentinel = '\xff';
constexpr size_t kSentinelSize = 5;

constexpr size_t kMaxTagBytes = 64;

// Templates take these apart in past messages, and they open no turn, even where a tokenizer calls them special.
constexpr std::string_view kInspectedTags[] = {"<think>",      "</think>",        "<tool_call>",
                                               "</tool_call>", "<tool_response>", "</tool_response>"};

bool is_opening(char c) { return c == '<' || c == '['; }

// The tag that `text` begins with, or nothing.
std::string_view leading_tag(std::string_view text) {
    if (!is_opening(text[0])) return {};
    const size_t end = text.substr(0, kMaxTagBytes).find_first_of("<[]> \n", 1);
    return end != text.npos && text[end] == (text[0] == '<' ? '>' : ']') ? text.substr(0, end + 1) : "";
}

}  // namespace

TagSet tags_in(std::string_view template_source) {
    TagSet tags;
    for (; !template_source.empty(); template_source.remove_prefix(1))
        if (const std::string_view tag = leading_tag(template_source); !tag.empty()) tags.emplace(tag);
    return tags;
}

SpecialTokenEscape::SpecialTokenEscape(const Tokenizer& tokenizer, TagSet template_tags)
    : open_tags_(std::move(template_tags)) {
    for (const AddedToken& token : tokenizer.added_tokens()) {
        const bool inspected =
            open_tags_.contains(token.spelling) && std::ranges::count(kInspectedTags, token.spelling);
        if (!token.special || token.spelling.empty() || inspected) continue;
        specials_.emplace_back(token.spelling);
        first_bytes_.insert(token.spelling[0]);
    }
    std::ranges::sort(specials_);
    std::erase_if(open_tags_, [&](std::string_view tag) {
        const auto longer = std::ranges::lower_bound(specials_, tag);
        return begins_special(tag) || (longer != specials_.end() && longer->starts_with(tag));
    });
}

bool SpecialTokenEscape::begins_special(std::string_view text) const {
    // The last spelling that is not above the text either begins it, or shares a prefix with it that any which does
    // must fit into.
    while (true) {
        const auto above = std::ranges::upper_bound(specials_, text);
        if (above == specials_.begin()) return false;
        if (text.starts_with(above[-1])) return true;
        text = text.substr(0, std::ranges::mismatch(text, above[-1]).in1 - text.begin());
    }
}

std::string SpecialTokenEscape::mask_text(std::string_view text) const {
    if (const size_t offset = find_invalid_utf8(text); offset != text.npos)
        throw Error(Status::invalid_argument, "the request holds text that is not UTF-8: {}",
                    excerpt(text.substr(offset)));
    std::string masked;
    masked.reserve(text.size());
    while (true) {
        const size_t harmless = first_bytes_.find_in(text);
        masked += text.substr(0, harmless);
        text.remove_prefix(harmless);
        if (text.empty()) return masked;
        const Utf8Character character = first_character(text);
        // Masking every "r" for a token that is a plain word would hide keys such as "role" from the template.
        if (is_opening(text[0]) ? !open_tags_.contains(leading_tag(text)) : begins_special(text)) {
            masked += kSentinel;
            for (int shift = 18; shift >= 0; shift -= 6)
                masked += static_cast<char>(0x80 | (character.code >> shift & 63));
        } else {
            masked += text.substr(0, character.size);
        }
        text.remove_prefix(character.size);
    }
}

Json SpecialTokenEscape::mask(const Json& value) const {
    if (value.is_string()) return mask_text(value.string(""));
    if (value.is_array()) {
        Json::Array items;
        for (const Json& item : value.array("")) items.push_back(mask(item));
        return items;
    }
    if (!value.is_object()) return value;
    Json::Object members;
    for (const auto& [key, member] : value.object("")) members.emplace_back(mask_text(key), mask(member));
    return members;
}

std::vector<Tokenizer::Piece> SpecialTokenEscape::unmask(std::string_view rendered) {
    std::vector<Tokenizer::Piece> pieces;
    while (!rendered.empty()) {
        const bool literal = rendered[0] == kSentinel;
        const std::string_view part = rendered.substr(0, literal ? kSentinelSize : rendered.find(kSentinel));
        if (pieces.empty() || pieces.back().literal != literal) pieces.push_back({"", literal});
        if (literal) {
            char32_t code = 0;
            for (const char byte : part.substr(1)) code = code << 6 | (byte & 63);
            append_utf8(pieces.back().text, code);
        } else {
            pieces.back().text = part;
        }
        rendered.remove_prefix(part.size());
    }
    return pieces;
}

}  // namespace kerf
