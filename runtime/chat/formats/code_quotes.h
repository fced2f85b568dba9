// Markup that a reply only shows, as Markdown code, is text.
#pragma once

#include <cstddef>
#include <string_view>

namespace kerf {

// Follows prose far enough to know its code spans and fences. It is laxer than CommonMark, as models are: a fence may
// open or close at the end of a line of text.
class CodeQuotes {
public:
    void pass(std::string_view prose);

    // Whether a tag that came next would be within code.
    bool is_open() const;

private:
    // Of backticks or tildes.
    struct Run {
        char mark = 0;
        size_t length = 0;
        bool starts_line = false;
    };

    void pass(char byte);
    void end_run(char next);
    void end_line();

    Run run_;     // that the last bytes are
    Run opener_;  // of the open span or fence; of length 0 if there is none
    bool in_fence_ = false;
    bool space_since_opener_ = false;
    bool line_is_blank_ = true;
};

}  // namespace kerf
