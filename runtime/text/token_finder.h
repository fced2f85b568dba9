// Finds added tokens in text by their spelling.
#pragma once

#include <functional>
#include <vector>

#include "base/byte_set.h"
#include "runtime/text/marked_text.h"
#include "runtime/text/tokenizer.h"

namespace kerf {

class TokenFinder {
public:
    // No spelling is empty.
    explicit TokenFinder(std::vector<AddedToken> tokens);

    // Appends the id of each token found, leftmost first and longest among those. The text between them, which is
    // never empty, goes to `between` in its turn.
    void split(MarkedView input, std::vector<int>& ids, const std::function<void(MarkedView)>& between) const;

private:
    const AddedToken* longest_at(MarkedView input, size_t at) const;

    std::vector<AddedToken> tokens_;  // by spelling, so that those with a common prefix are neighbours
    ByteSet first_bytes_;
};

}  // namespace kerf
