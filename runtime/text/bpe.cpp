#include "runtime/text/bpe.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/text/excerpt.h"
#include "runtime/text/piece_alphabet.h"

namespace kerf {
namespace {

uint64_t packed(int high, int low) { return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low); }

}  // namespace

MergeRule MergeRule::parse(std::string_view line) {
    const size_t space = line.find(' ');
    if (space == std::string_view::npos || space != line.rfind(' '))
        throw Error(Status::bad_file, "the merge {} is not two tokens with a space between", excerpt(line));
    return {line.substr(0, space), line.substr(space + 1)};
}

Bpe::Bpe(Vocabulary vocabulary, std::span<const MergeRule> rules, BpeOptions options)
    : vocabulary_(std::move(vocabulary)), options_(options), ranks_(rules.size()) {
    const auto id_of = [&](std::string_view spelling) {
        if (const std::optional<int> id = vocabulary_.find(spelling)) return *id;
        throw Error(Status::bad_file, "merge {} needs the token {}, which is not in the vocabulary", merges_.size() + 1,
                    excerpt(spelling));
    };
    merges_.reserve(rules.size());
    std::string spelling;
    for (const MergeRule& rule : rules) {
        const int left = id_of(rule.left), right = id_of(rule.right);
        merges_.push_back({left, right, id_of(spelling.assign(rule.left).append(rule.right))});
        const auto is_key = [&](int rank) { return merges_[rank].left == left && merges_[rank].right == right; };
        ranks_.insert(packed(left, right), is_key, static_cast<int>(merges_.size()) - 1);
        seams_.set(seam(left, right));
    }
    for (char32_t code = 0; code < low_characters_.size(); ++code) {
        spelling.clear();
        append_utf8(spelling, code);
        low_characters_[code] = vocabulary_.find(spelling);
    }
    if (options_.byte_fallback) find_fallbacks();
}

void Bpe::find_fallbacks() {
    for (int byte = 0; byte < 256; ++byte) {
        const std::string spelling = spell_fallback(byte);
        std::optional<int> id = vocabulary_.find(spelling);
        if (!id && byte < 0x80) id = low_characters_[byte];
        if (!id) throw Error(Status::unsupported, "byte_fallback without the token {} is not supported", spelling);
        fallbacks_[byte] = *id;
    }
}

void Bpe::never_merge_into(const std::vector<bool>& tokens) {
    for (Merge& rule : merges_)
        if (tokens[rule.result]) rule.left = -1;
}

size_t Bpe::seam(int left, int right) const {
    return static_cast<uint8_t>(vocabulary_.spelling(left).back()) << 8 |
           static_cast<uint8_t>(vocabulary_.spelling(right).front());
}

int Bpe::rank_of(int left, int right) const {
    return ranks_.find(packed(left, right),
                       [&](int rank) { return merges_[rank].left == left && merges_[rank].right == right; });
}

void Bpe::encode(std::string_view word, Workspace& workspace, std::vector<int>& ids) const {
    if (const std::optional<int> whole = options_.ignore_merges ? vocabulary_.find(word) : std::nullopt) {
        ids.push_back(*whole);
        return;
    }
    split_characters(word, workspace.symbols);
    merge(workspace);
    for (const Workspace::Symbol& symbol : workspace.symbols)
        if (symbol.id >= 0) ids.push_back(symbol.id);
}

void Bpe::split_characters(std::string_view word, std::vector<Workspace::Symbol>& symbols) const {
    symbols.clear();
    const auto add = [&](int id) {
        const int position = static_cast<int>(symbols.size());
        symbols.push_back({id, position - 1, position + 1});
    };
    bool after_unknown = false;
    while (!word.empty()) {
        const Utf8Character character = first_character(word);
        const std::string_view bytes = word.substr(0, character.size);
        word.remove_prefix(character.size);
        const std::optional<int> id =
            character.code < low_characters_.size() ? low_characters_[character.code] : vocabulary_.find(bytes);
        const bool fused = std::exchange(after_unknown, !id) && options_.fuse_unknown;
        if (id) {
            add(*id);
        } else if (options_.byte_fallback) {
            for (const char byte : bytes) add(fallbacks_[static_cast<uint8_t>(byte)]);
        } else if (options_.unknown && !fused) {
            add(*options_.unknown);
        }
    }
    if (!symbols.empty()) symbols.back().next = -1;
}

// Always merges the pair of lowest rank, the leftmost among equals. Candidates that an earlier merge has spoiled stay
// in the heap, and are told apart when they come up.
void Bpe::merge(Workspace& workspace) const {
    std::vector<Workspace::Symbol>& symbols = workspace.symbols;
    std::vector<Workspace::Candidate>& heap = workspace.heap;
    const auto later = [](Workspace::Candidate a, Workspace::Candidate b) {
        return packed(a.rank, a.position) > packed(b.rank, b.position);
    };
    const auto propose = [&](int position) {
        if (position < 0 || symbols[position].next < 0) return;
        const int rank = rank_of(symbols[position].id, symbols[symbols[position].next].id);
        if (rank == HashIndex::kAbsent) return;
        heap.push_back({rank, position});
        std::push_heap(heap.begin(), heap.end(), later);
    };

    const auto apply_best = [&] {
        std::pop_heap(heap.begin(), heap.end(), later);
        const Workspace::Candidate best = heap.back();
        heap.pop_back();
        const Merge& rule = merges_[best.rank];
        Workspace::Symbol& left = symbols[best.position];
        if (left.id != rule.left || left.next < 0 || symbols[left.next].id != rule.right) return;

        Workspace::Symbol& right = symbols[left.next];
        left.id = rule.result;
        left.next = right.next;
        right.id = -1;
        if (left.next >= 0) symbols[left.next].previous = best.position;
        propose(left.previous);
        propose(best.position);
    };

    // Without a pre-tokenizer a word is the whole text. Nothing merges across a seam that no rule has, so the stretch
    // before one is finished first, and the heap stays small.
    for (int position = 0; position < static_cast<int>(symbols.size()); ++position) {
        const Workspace::Symbol& symbol = symbols[position];
        if (symbol.next >= 0 && seams_[seam(symbol.id, symbols[symbol.next].id)]) {
            propose(position);
        } else {
            while (!heap.empty()) apply_best();
        }
    }
}

}  // namespace kerf
