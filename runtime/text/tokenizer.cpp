#include "runtime/text/tokenizer.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/lru_cache.h"
#include "base/utf8.h"
#include "quant/containers/model_files.h"
#include "runtime/text/byte_alphabet.h"
#include "runtime/text/piece_alphabet.h"
#include "runtime/text/token_finder.h"
#include "runtime/text/tokenizer_spec.h"

namespace kerf {
namespace {

// Finding added tokens costs up to this many steps for each byte of text.
constexpr size_t kMaxAddedTokenBytes = 1024;

void check_length(const AddedToken& token) {
    if (token.spelling.size() > kMaxAddedTokenBytes)
        throw Error(Status::unsupported, "the added token {} is longer than {} bytes", token.id, kMaxAddedTokenBytes);
}

std::vector<AddedToken> checked_and_sorted(std::vector<AddedToken> tokens) {
    for (const AddedToken& token : tokens) {
        if (token.spelling.empty() || find_invalid_utf8(token.spelling) != std::string_view::npos)
            throw Error(Status::bad_file, "the added token {} is empty or not valid UTF-8", token.id);
        check_length(token);
    }
    std::sort(tokens.begin(), tokens.end(), [](const AddedToken& a, const AddedToken& b) { return a.id < b.id; });
    return tokens;
}

// The tokens that are looked for after normalization, or those before it, spelled as they would appear there.
TokenFinder finder_for(std::vector<AddedToken> tokens, const Normalizer& normalizer, bool normalized) {
    std::erase_if(tokens, [&](const AddedToken& token) { return token.normalized != normalized; });
    for (AddedToken& token : tokens) {
        MarkedText spelling;
        spelling.append(token.spelling, false);
        if (normalized) token.spelling = normalizer(spelling.view()).text;
        check_length(token);
    }
    return TokenFinder(std::move(tokens));
}

// All that a stretch's tokens depend on, in full: a hash could collide.
std::string cache_key(std::string_view salt, MarkedView stretch) {
    std::string key = text("{} {} {}", salt.size(), stretch.text.size(), salt);
    key += stretch.text;
    for (size_t at = stretch.literal.find('\1'); at != std::string_view::npos;
         at = stretch.literal.find('\1', at + 1)) {
        const auto offset = static_cast<uint32_t>(at);
        key.append(reinterpret_cast<const char*>(&offset), sizeof offset);
    }
    return key;
}

}  // namespace

int token_id(const Json& value, std::string_view what) {
    const int64_t id = value.integer(what);
    if (id < 0 || id >= Tokenizer::kMaxTokens)
        throw Error(Status::bad_file, "{} is {}, but must be from 0 to {}", what, id, Tokenizer::kMaxTokens - 1);
    return static_cast<int>(id);
}

struct Tokenizer::Parts {
    explicit Parts(TokenizerSpec spec);

    Bpe model;
    Normalizer normalizer;
    PreTokenizer pre_tokenizer;
    std::vector<int> prefix, suffix;
    std::vector<AddedToken> added_tokens;
    TokenFinder before_normalizing, after_normalizing;
    std::unordered_map<std::string_view, int> added_ids;
    StringTable bytes;          // by id
    std::vector<bool> special;  // by id
};

Tokenizer::Parts::Parts(TokenizerSpec spec)
    : model(std::move(spec.model)),
      normalizer(spec.normalizer),
      pre_tokenizer(std::move(spec.pre_tokenizer)),
      prefix(std::move(spec.prefix)),
      suffix(std::move(spec.suffix)),
      added_tokens(checked_and_sorted(std::move(spec.added_tokens))),
      before_normalizing(finder_for(added_tokens, normalizer, false)),
      after_normalizing(finder_for(added_tokens, normalizer, true)) {
    const Vocabulary& vocabulary = model.vocabulary();
    const int size = std::max(vocabulary.size(), added_tokens.empty() ? 0 : added_tokens.back().id + 1);
    special.resize(size);
    const bool pieces = model.has_byte_fallback();
    const auto bytes_of = pieces ? piece_bytes : spelled_bytes;
    auto added = added_tokens.begin();
    for (int id = 0; id < size; ++id) {
        if (added != added_tokens.end() && added->id == id) {
            bytes.push_back(pieces ? piece_bytes(added->spelling) : added->spelling);
            special[id] = added->special;
            added_ids.emplace(added->spelling, id);
            ++added;
        } else {
            bytes.push_back(id < vocabulary.size() ? bytes_of(vocabulary.spelling(id)) : "");
        }
    }
    if (added != added_tokens.end()) throw Error(Status::bad_file, "two added tokens have the id {}", added->id);
    for (const int id : prefix)
        if (id >= size) throw Error(Status::bad_file, "prompts begin with token {}, but there are only {}", id, size);
    if (!pieces) return;

    // No pre-tokenizer cuts up the spelling of a special token here, so merges could make the token of a user's text.
    model.never_merge_into(special);
    // Gemma writes nonsense without its BOS token, yet many of its files leave adding it to the chat template.
    if (const auto bos = added_ids.find("<bos>"); bos != added_ids.end() && prefix.empty()) prefix = {bos->second};
}

Tokenizer::Tokenizer(TokenizerSpec spec) : parts_(std::make_shared<const Parts>(std::move(spec))) {}

Tokenizer Tokenizer::from_folder(const std::filesystem::path& folder, std::string_view model_type) {
    const auto read = [&](const char* name) {
        return is_file(folder / name) ? read_model_json(folder / name) : Json();
    };
    const TokenizerContext context{.config = read("tokenizer_config.json"),
                                   .special_tokens_map = read("special_tokens_map.json"),
                                   .added_tokens = read("added_tokens.json"),
                                   .model_type = std::string(model_type)};
    const std::filesystem::path file = folder / "tokenizer.json";
    std::string document = read_model_text(file);
    try {
        return Tokenizer(parse_tokenizer_json(std::move(document), context));
    } catch (const Error& error) {
        throw Error(error.status(), "{}: {}", file.string(), error.what());
    }
}

Tokenizer Tokenizer::from_gguf(const Json& metadata) {
    try {
        return Tokenizer(parse_gguf_tokenizer(metadata));
    } catch (const Error& error) {
        throw Error(error.status(), "the GGUF file's tokenizer: {}", error.what());
    }
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
    const Piece whole{std::string(text)};
    return encode(std::span(&whole, 1));
}

std::vector<int> Tokenizer::encode(std::span<const Piece> pieces, TokenCache* cache, std::string_view salt) const {
    MarkedText input;
    for (const Piece& piece : pieces) {
        if (input.text.size() + piece.text.size() > kMaxTextBytes)
            throw Error(Status::invalid_argument, "the text is longer than {}; tokenize it in parts",
                        bytes_text(kMaxTextBytes));
        input.append(piece.text, piece.literal);
    }
    if (const size_t offset = find_invalid_utf8(input.text); offset != std::string_view::npos)
        throw Error(Status::invalid_argument,
                    "the text is not valid UTF-8 at byte offset {} (0x{:02X}); convert it first, as with iconv", offset,
                    static_cast<uint8_t>(input.text[offset]));

    std::vector<int> ids;
    Bpe::Workspace workspace;
    const PreTokenizer::Sink encode_word = [&](std::string_view word) { parts_->model.encode(word, workspace, ids); };
    const auto encode_stretch = [&](MarkedView stretch) {
        const MarkedText normalized = parts_->normalizer(stretch);
        parts_->after_normalizing.split(normalized.view(), ids,
                                        [&](MarkedView plain) { parts_->pre_tokenizer(plain.text, encode_word); });
    };
    parts_->before_normalizing.split(input.view(), ids, [&](MarkedView stretch) {
        if (!cache) return encode_stretch(stretch);
        std::string key = cache_key(salt, stretch);
        if (const auto known = cache->find(key)) {
            ids.insert(ids.end(), known->begin(), known->end());
            return;
        }
        const ptrdiff_t first = std::ssize(ids);
        encode_stretch(stretch);
        const auto fresh = std::make_shared<std::vector<int>>(ids.begin() + first, ids.end());
        cache->insert(std::move(key), fresh, fresh->size() * sizeof(int));
    });
    return ids;
}

std::string_view Tokenizer::bytes(int id) const { return id >= 0 && id < size() ? parts_->bytes[id] : ""; }

std::optional<int> Tokenizer::find(std::string_view spelling) const {
    const auto added = parts_->added_ids.find(spelling);
    if (added != parts_->added_ids.end()) return added->second;
    const Vocabulary& vocabulary = parts_->model.vocabulary();
    if (!parts_->model.has_byte_fallback()) return vocabulary.find(spell_bytes(spelling));
    if (const std::optional<int> id = vocabulary.find(spell_piece(spelling)); id && bytes(*id) == spelling) return id;
    return spelling.size() == 1 ? vocabulary.find(spell_fallback(spelling[0])) : std::nullopt;
}

int Tokenizer::size() const { return parts_->bytes.size(); }
bool Tokenizer::is_special(int id) const { return id >= 0 && id < size() && parts_->special[id]; }
std::span<const AddedToken> Tokenizer::added_tokens() const { return parts_->added_tokens; }
std::span<const int> Tokenizer::prefix() const { return parts_->prefix; }

std::span<const int> Tokenizer::suffix() const { return parts_->suffix; }

std::vector<int> Tokenizer::with_prefix(std::vector<int> ids) const {
    const bool present = std::ranges::mismatch(prefix(), ids).in1 == prefix().end();
    if (!present) ids.insert(ids.begin(), prefix().begin(), prefix().end());
    return ids;
}

}  // namespace kerf
