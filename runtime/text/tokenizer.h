// Text to token ids and back: BPE, byte-level or with byte fallback, with the same ids as Hugging Face's `tokenizers`.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

class Json;
struct TokenizerSpec;
template <class Value>
class LruCache;

// The tokens of the stretches of text that lie between added tokens, such as a chat's messages. Each stretch is encoded
// by itself in any case, so they are exactly those of a cold run. A cache serves one tokenizer.
using TokenCache = LruCache<std::vector<int>>;

// A token that is cut out of the text by its spelling before anything else is done.
struct AddedToken {
    int id = 0;
    std::string spelling;
    bool special = false;  // it marks structure, such as the end of a turn

    bool normalized = false;   // it is looked for in the normalized text, not in the original
    bool single_word = false;  // it does not match next to a word character
    bool lstrip = false;       // it swallows the white space before it
    bool rstrip = false;       // and after it
};

// Immutable, so any number of threads may use one. Copies share their tables.
class Tokenizer {
public:
    static constexpr int kMaxTokens = 1 << 22;
    static constexpr size_t kMaxTextBytes = size_t{64} << 20;

    struct Piece {
        std::string text;
        bool literal = false;  // written by a user: special tokens are not looked for in it
    };

    // These refuse by name what they cannot reproduce exactly (Status::unsupported).
    // A folder's tokenizer.json is completed, as transformers does it, from the files beside it and the model's type.
    static Tokenizer from_folder(const std::filesystem::path& folder, std::string_view model_type);
    static Tokenizer from_gguf(const Json& metadata);  // a flat object with the "tokenizer.ggml.*" keys

    // Adds nothing, and recognises added tokens. Text that is not UTF-8 is Status::invalid_argument.
    std::vector<int> encode(std::string_view text) const;

    // Encodes the concatenation, except that no special token may match any byte of a literal piece.
    // Calls with different salts share nothing in `cache`, so that the time of one tells nothing of another's text.
    std::vector<int> encode(std::span<const Piece> pieces, TokenCache* cache = nullptr,
                            std::string_view salt = {}) const;

    // What a token stands for, which need not be whole characters. Empty for an id that has no token, such as the
    // padding at the end of a model's vocabulary.
    std::string_view bytes(int id) const;

    // The token whose bytes are exactly `spelling`. An added token wins over an ordinary one.
    std::optional<int> find(std::string_view spelling) const;

    int size() const;  // the highest id, plus one
    bool is_special(int id) const;
    std::span<const AddedToken> added_tokens() const;  // by rising id

    // The ids that go before a prompt that no chat template has rendered: the BOS token, for models that have one.
    std::span<const int> prefix() const;
    std::vector<int> with_prefix(std::vector<int> ids) const;  // unless they begin with it already

    // Those that close a finished text, such as one to embed. A prompt is to be continued, and gets none.
    std::span<const int> suffix() const;

private:
    struct Parts;
    explicit Tokenizer(TokenizerSpec spec);

    std::shared_ptr<const Parts> parts_;
};

}  // namespace kerf
