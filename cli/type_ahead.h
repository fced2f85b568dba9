// Keys that were pressed, and text that was pasted, while nothing read the terminal.
#pragma once

#include <string>

namespace kerf::cli {

struct TypeAhead {
    std::string text;   // UTF-8, with a line feed for each Enter but those at its ends
    bool ends = false;  // there was only Ctrl-D
};

// Takes all that waits on stdin, which is a terminal that edits no lines itself. Backspace, Ctrl-U and Ctrl-C erase,
// and other control keys and escape sequences are dropped.
TypeAhead take_type_ahead();

}  // namespace kerf::cli
