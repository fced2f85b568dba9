// The meaning of tokenizer.json. Its truncation and padding settings shape batches, not tokens, and play no part.
#include <initializer_list>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "runtime/text/excerpt.h"
#include "runtime/text/piece_alphabet.h"
#include "runtime/text/tokenizer_file.h"
#include "runtime/text/tokenizer_spec.h"

namespace kerf {
namespace {

constexpr size_t kMaxPrefix = 256;
constexpr std::string_view kSupported = "kerf reads byte-level BPE, and BPE with byte fallback as Gemma has it";

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
    throw Error(Status::unsupported, "the {} {} is not supported; {}", what, excerpt(name), kSupported);
}

bool flag(const Json& object, std::string_view key, bool otherwise = false) {
    return object[key].is_null() ? otherwise : object[key].boolean(key);
}

template <class T>
T choose(std::string_view what, std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
    for (const auto& [known, value] : choices)
        if (known == name) return value;
    refuse(what, name);
}

// Calls visit(type, step) for each step of a component, which is null, one step, or a Sequence that lists them.
template <class Visit>
void for_each_step(const Json& component, std::string_view list, const Visit& visit) {
    if (component.is_null()) return;
    const std::string& type = component["type"].string(text("the type of each of the {}", list));
    if (type != "Sequence") return visit(type, component);
    for (const Json& step : component[list].array(list)) for_each_step(step, list, visit);
}

Bpe read_model(const TokenizerFile& file) {
    const Json& model = file.settings["model"];
    model.object("model");
    // The oldest files name no type.
    if (!model["type"].is_null() && model["type"] != "BPE") refuse("model", model["type"].string("model.type"));
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"})
        if (!model[affix].is_null() && !model[affix].string(affix).empty()) refuse("BPE option", affix);
    if (!model["dropout"].is_null() && model["dropout"].number("dropout") != 0) refuse("BPE option", "dropout");
    model["vocab"].object("model.vocab");
    model["merges"].array("model.merges");

    Vocabulary vocabulary(file.spellings);
    BpeOptions options{.ignore_merges = flag(model, "ignore_merges"),
                       .fuse_unknown = flag(model, "fuse_unk"),
                       .byte_fallback = flag(model, "byte_fallback")};
    if (!model["unk_token"].is_null()) options.unknown = vocabulary.find(model["unk_token"].string("unk_token"));
    return {std::move(vocabulary), file.merges, options};
}

bool replaces(const Json& step, std::string_view from, std::string_view to) {
    return step["type"] == "Replace" && step["pattern"]["String"] == std::string(from) &&
           step["content"] == std::string(to);
}

Normalizer read_normalizer(const Json& component, bool byte_fallback) {
    using Form = Normalizer::Form;
    Normalizer normalizer;
    for_each_step(component, "normalizers", [&](const std::string& type, const Json& step) {
        if (normalizer.marks_spaces()) refuse("further normalizer", type);
        if (byte_fallback && replaces(step, " ", kSpaceMark)) return normalizer.mark_spaces();
        normalizer.add(choose<Form>(
            "normalizer", type, {{"NFC", Form::nfc}, {"NFD", Form::nfd}, {"NFKC", Form::nfkc}, {"NFKD", Form::nfkd}}));
    });
    return normalizer;
}

void add_split(PreTokenizer& pre_tokenizer, const Json& step) {
    using Delimiter = PreTokenizer::Delimiter;
    const auto delimiter = choose<Delimiter>("split behavior", step["behavior"].string("a Split's behavior"),
                                             {{"Isolated", Delimiter::isolated},
                                              {"Removed", Delimiter::removed},
                                              {"MergedWithPrevious", Delimiter::merged_with_previous},
                                              {"MergedWithNext", Delimiter::merged_with_next},
                                              {"Contiguous", Delimiter::contiguous}});
    const Json& pattern = step["pattern"];
    pre_tokenizer.add_split(pattern["String"].is_null()
                                ? Pattern::regex(pattern["Regex"].string("a Split's pattern"))
                                : Pattern::exactly(pattern["String"].string("a Split's pattern")),
                            delimiter, flag(step, "invert"));
}

PreTokenizer read_pre_tokenizer(const Json& component, bool byte_fallback) {
    PreTokenizer pre_tokenizer;
    for_each_step(component, "pretokenizers", [&](const std::string& type, const Json& step) {
        if (type == "Split") {
            add_split(pre_tokenizer, step);
        } else if (type == "Digits") {
            pre_tokenizer.add_digits(flag(step, "individual_digits"));
        } else if (type == "ByteLevel") {
            pre_tokenizer.add_byte_level(flag(step, "add_prefix_space", true), flag(step, "use_regex", true));
        } else {
            refuse("pre-tokenizer", type);
        }
    });
    if (pre_tokenizer.is_byte_level() && byte_fallback) refuse("byte-level BPE option", "byte_fallback");
    if (!pre_tokenizer.is_byte_level() && !byte_fallback)
        throw Error(Status::unsupported, "it has no ByteLevel pre-tokenizer, nor byte fallback; {}", kSupported);
    return pre_tokenizer;
}

// Tokens are decoded one by one, which allows only the steps that undo their spelling.
void check_decoder(const Json& component, bool byte_fallback) {
    for_each_step(component, "decoders", [&](const std::string& type, const Json& step) {
        const bool known = byte_fallback ? type == "ByteFallback" || type == "Fuse" || replaces(step, kSpaceMark, " ")
                                         : type == "ByteLevel";
        if (!known) refuse("decoder", type);
    });
}

// Like `tokenizers`, this goes by position and not by the ids that the list states: a token that the vocabulary has
// keeps its id there, and the others are numbered on from its end.
std::vector<AddedToken> read_added_tokens(const Json& list, const Vocabulary& vocabulary) {
    std::vector<AddedToken> tokens;
    if (list.is_null()) return tokens;
    std::unordered_map<std::string_view, size_t> positions;
    int next_id = vocabulary.size();
    for (const Json& entry : list.array("added_tokens")) {
        const std::string& spelling = entry["content"].string("an added token's content");
        if (spelling.empty()) continue;
        const auto [position, is_new] = positions.emplace(spelling, tokens.size());
        if (is_new) {
            const std::optional<int> id = vocabulary.find(spelling);
            tokens.push_back({id ? *id : token_id(next_id++, "an added token's id"), spelling});
        }
        AddedToken& token = tokens[position->second];
        token.special |= flag(entry, "special");
        token.normalized = flag(entry, "normalized", !token.special);
        token.single_word = flag(entry, "single_word");
        token.lstrip = flag(entry, "lstrip");
        token.rstrip = flag(entry, "rstrip");
    }
    return tokens;
}

// Each template wraps what the earlier ones have made.
void apply_template(const Json& processor, TokenizerSpec& spec) {
    size_t items = 0;
    int added = 0;
    bool after_text = false;
    const auto too_long = [&] {
        return Error(Status::unsupported, "prompts {} with more than {} tokens", after_text ? "end" : "begin",
                     kMaxPrefix);
    };
    for (const Json& item : processor["single"].array("the post-processor's template")) {
        if (item["SpecialToken"].is_null()) {
            after_text = true;
            continue;
        }
        if (++items > kMaxPrefix) throw too_long();
        const std::string& name = item["SpecialToken"]["id"].string("a token in the post-processor's template");
        const std::string what = text("the post-processor's id for {}", excerpt(name));
        std::vector<int>& affix = after_text ? spec.suffix : spec.prefix;
        for (const Json& id : processor["special_tokens"][name]["ids"].array(what)) {
            if (affix.size() == kMaxPrefix) throw too_long();
            affix.insert(after_text ? affix.end() : affix.begin() + added++, token_id(id, what));
        }
    }
}

void read_affixes(const Json& component, TokenizerSpec& spec) {
    for_each_step(component, "processors", [&](const std::string& type, const Json& step) {
        if (type == "TemplateProcessing") {
            apply_template(step, spec);
        } else if (type != "ByteLevel") {  // which only adjusts offsets
            refuse("post-processor", type);
        }
    });
}

}  // namespace

TokenizerSpec parse_tokenizer_json(std::string document, const TokenizerContext& context) {
    TokenizerFile file = TokenizerFile::parse(document);
    TokenizerSpec spec{read_model(file)};
    apply_context(context, spec.model.vocabulary(), file.settings);
    const Json& settings = file.settings;
    const bool byte_fallback = spec.model.has_byte_fallback();
    spec.normalizer = read_normalizer(settings["normalizer"], byte_fallback);
    spec.pre_tokenizer = read_pre_tokenizer(settings["pre_tokenizer"], byte_fallback);
    spec.added_tokens = read_added_tokens(settings["added_tokens"], spec.model.vocabulary());
    read_affixes(settings["post_processor"], spec);
    check_decoder(settings["decoder"], byte_fallback);
    return spec;
}

}  // namespace kerf
