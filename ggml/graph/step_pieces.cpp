#include "ggml/graph/step_pieces.h"

#include <algorithm>

namespace kerf {
namespace {

// The leading tokens, which another step can take.
int spare_of(const Run& run) { return run.drafts ? 0 : run.length - std::max(run.outputs, 1); }

// Moves entries [first, first + count) of one of a step's lists by token, which may be unused.
template <class T>
void move_entries(std::vector<T>& from, int first, int count, std::vector<T>& to) {
    if (from.empty()) return;
    to.insert(to.end(), from.begin() + first, from.begin() + first + count);
    from.erase(from.begin() + first, from.begin() + first + count);
}

}  // namespace

int spare_tokens(const Step& step) {
    int spare = 0;
    for (const Run& run : step.runs) spare += spare_of(run);
    return spare;
}

Step take_piece(Step& rest, int tokens) {
    Step piece;
    int first = 0;
    for (Run& run : rest.runs) {
        if (const int taken = std::min(spare_of(run), tokens); taken > 0) {
            piece.runs.push_back({.slot = run.slot, .start = run.start, .length = taken, .pages = run.pages});
            move_entries(rest.tokens, first, taken, piece.tokens);
            move_entries(rest.positions, first, taken, piece.positions);
            move_entries(rest.embeddings, first, taken, piece.embeddings);
            run.start += taken;
            run.length -= taken;
            tokens -= taken;
        }
        first += run.length;
    }
    return piece;
}

std::vector<Step> cut_step(const Step& step, int count) {
    const int spare = spare_tokens(step);
    std::vector<Step> pieces;
    Step rest = step;
    for (int64_t piece = 1, taken = 0; piece < count; ++piece) {
        const int64_t end = piece * std::ssize(step.tokens) / count / kPieceMultiple * kPieceMultiple;
        if (end > spare) break;
        if (end > taken) pieces.push_back(take_piece(rest, static_cast<int>(end - taken)));
        taken = end;
    }
    pieces.push_back(std::move(rest));
    return pieces;
}

}  // namespace kerf
