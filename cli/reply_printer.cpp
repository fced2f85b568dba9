#include "cli/reply_printer.h"

namespace kerf::cli {

void ReplyPrinter::show(const ReplyEvent& event) {
    const bool reasoning = event.kind == ReplyEvent::Kind::reasoning;
    if (!has_begun_ || reasoning != in_reasoning_) begin(reasoning);
    if (markdown_) {
        markdown_->add(event.text);
        draw();
    } else {
        print(event.text, stream(), reasoning);
        line_open_ = event.text.back() != '\n';
    }
}

void ReplyPrinter::finish() {
    if (markdown_) print_escapes(markdown_->finish(screen_size(stream())), stream());
    if (line_open_) print("\n", stream());
    markdown_.reset();
    line_open_ = false;
}

void ReplyPrinter::begin(bool reasoning) {
    if (markdown_) line_open_ = true;  // for a blank line between the two
    finish();
    in_reasoning_ = reasoning;
    std::string earlier;
    if (const Message* message = display_.continued; message && !has_begun_)
        earlier = reasoning ? message->reasoning.value_or("") : message->text();
    has_begun_ = true;
    if (display_.renders && moves_cursor(stream()))
        markdown_.emplace(Look{.styled = shows_styles(), .base = reasoning ? kDim : Style{0}}, std::move(earlier));
}

// A draw parses the whole of the last block. Once that is long enough to take milliseconds, some draws are left out.
void ReplyPrinter::draw() {
    const Clock::time_point start = Clock::now();
    if (start < next_draw_) return;
    const std::string bytes = markdown_->draw(screen_size(stream()));
    const Clock::duration taken = Clock::now() - start;
    next_draw_ = taken > std::chrono::milliseconds(2) ? start + 10 * taken : start;
    print_escapes(bytes, stream());
}

}  // namespace kerf::cli
