// Byte-pair encoding of one word. It works on the characters in which the vocabulary is spelled, and does not know
// whether they stand for bytes.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/text/hash_index.h"
#include "runtime/text/vocabulary.h"

namespace kerf {

struct MergeRule {
    std::string_view left, right;

    // From "left right".
    static MergeRule parse(std::string_view line);
};

struct BpeOptions {
    bool ignore_merges = false;  // a word that is in the vocabulary is one token, whatever the merges would give
    // Stands for a character that the vocabulary lacks. Without it the character is skipped, as it was in training.
    std::optional<int> unknown;
    bool fuse_unknown = false;   // one such token for a whole run of them
    bool byte_fallback = false;  // such a character becomes the tokens of its bytes instead
};

class Bpe {
public:
    // The earlier a rule, the sooner it applies.
    Bpe(Vocabulary vocabulary, std::span<const MergeRule> rules, BpeOptions options);

    const Vocabulary& vocabulary() const { return vocabulary_; }
    bool has_byte_fallback() const { return options_.byte_fallback; }

    // Drops the rules that make one of these tokens, which are flagged by id.
    void never_merge_into(const std::vector<bool>& tokens);

    // Memory that one thread reuses from word to word.
    struct Workspace {
        struct Symbol {
            int id;              // -1 once merged into its left neighbour
            int previous, next;  // -1 at the ends
        };
        struct Candidate {
            int rank, position;
        };
        std::vector<Symbol> symbols;
        std::vector<Candidate> heap;
    };

    // Appends to `ids`, in O(n log n) time.
    void encode(std::string_view word, Workspace& workspace, std::vector<int>& ids) const;

private:
    struct Merge {
        int left, right, result;
    };

    int rank_of(int left, int right) const;  // HashIndex::kAbsent if the two do not merge
    void split_characters(std::string_view word, std::vector<Workspace::Symbol>& symbols) const;
    void merge(Workspace& workspace) const;
    size_t seam(int left, int right) const;  // the two bytes that meet when these tokens are joined
    void find_fallbacks();

    Vocabulary vocabulary_;
    BpeOptions options_;
    std::vector<Merge> merges_;  // by rank
    HashIndex ranks_;
    std::array<std::optional<int>, 512> low_characters_;  // ids by code point, enough for the byte alphabet
    std::array<int, 256> fallbacks_{};                    // ids by byte
    std::bitset<1 << 16> seams_;                          // of all merges
};

}  // namespace kerf
