// Keeps the spelling of a special token in a user's text from becoming that token.
//
// Before rendering, each character of the user's that could begin a special token is swapped for a sentinel. Afterwards
// it is swapped back, as a piece that no special token may match. Masking the opening bracket wherever it stands, not
// only in a whole spelling, also stops one that the template would put together by joining, trimming or replacing.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_set.h"
#include "base/json.h"
#include "runtime/text/tokenizer.h"

namespace kerf {

using TagSet = std::set<std::string, std::less<>>;

// The tags, such as <think> and [NOTE], that a template spells out, and so may look for in messages.
TagSet tags_in(std::string_view template_source);

// It refers to the tokenizer, which must outlive it.
class SpecialTokenEscape {
public:
    SpecialTokenEscape(const Tokenizer& tokenizer, TagSet template_tags);

    // Masks every string and key. Throws Status::invalid_argument for one that is not UTF-8.
    Json mask(const Json& value) const;

    static std::vector<Tokenizer::Piece> unmask(std::string_view rendered);

private:
    std::string mask_text(std::string_view text) const;
    bool begins_special(std::string_view text) const;

    std::vector<std::string_view> specials_;  // sorted
    ByteSet first_bytes_;
    TagSet open_tags_;  // left as they are
};

}  // namespace kerf
