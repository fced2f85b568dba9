// Unicode normalization, and the marking of spaces.
#pragma once

#include "runtime/text/marked_text.h"

namespace kerf {

class Normalizer {
public:
    enum class Form { nfc, nfd, nfkc, nfkd };

    // Applies `form` after those added before. With none, text stays as it is.
    void add(Form form);

    // Turns each space into U+2581, after all forms.
    void mark_spaces() { marks_spaces_ = true; }
    bool marks_spaces() const { return marks_spaces_; }

    // Takes valid UTF-8. A character of the result is literal if any character that went into it was.
    MarkedText operator()(MarkedView input) const;

private:
    MarkedText in_form(MarkedView input) const;

    // Any sequence of forms equals a single one: compatibility mappings cannot be undone, and the last form decides
    // whether characters end up composed.
    bool enabled_ = false, compatibility_ = false, composed_ = false;
    bool marks_spaces_ = false;
};

}  // namespace kerf
