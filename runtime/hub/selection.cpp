#include "runtime/hub/selection.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/regex.h"
#include "models/sidecars.h"
#include "models/vision/mmproj.h"
#include "quant/containers/gguf_name.h"
#include "quant/containers/model_files.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

using Paths = std::vector<std::string>;

constexpr const char* kSmallFiles[] = {"config.json",           "generation_config.json",   "preprocessor_config.json",
                                       "processor_config.json", "quantization_config.json", "quantize_config.json",
                                       "quant_config.json",     "hf_quant_config.json",     "chat_template.jinja",
                                       "chat_template.json",    "special_tokens_map.json",  "tokenizer_config.json",
                                       "tokenizer.json"};
// The last four are those of sentence-transformers.
constexpr const char* kExtraFiles[] = {
    "additional_chat_templates/tool_use.jinja", "added_tokens.json",        "modules.json", "1_Pooling/config.json",
    "config_sentence_transformers.json",        "sentence_bert_config.json"};
constexpr const char* kDefaultQuant = "Q4_K_M";
constexpr const char* kCompanionPrefixes[] = {"mtp-", "dflash-", "dspark-", "eagle3-", "imatrix"};

std::string listed(const Paths& paths) {
    constexpr size_t kMostShown = 40;
    Paths shown;
    for (size_t i = 0; i < std::min(paths.size(), kMostShown); ++i) shown.push_back(excerpt(paths[i]));
    return join(shown, ", ") + (paths.size() > kMostShown ? ", ..." : "");
}

// As a whole word, so that F16 does not pick BF16, nor Q2_K pick Q2_K_L.
bool has_word(const std::string& path, const std::string& word) {
    const std::string haystack = '/' + ascii::lower(path) + '/', needle = ascii::lower(word);
    const auto is_one_of = [](char c, std::string_view set) { return set.find(c) != std::string_view::npos; };
    for (size_t at = haystack.find(needle, 1); at != std::string::npos; at = haystack.find(needle, at + 1))
        if (is_one_of(haystack[at - 1], "/-._") && is_one_of(haystack[at + needle.size()], "/-.")) return true;
    return false;
}

// UD-Q4_K_M is another recipe, which Q4_K_M means only if there is no plain one.
Paths matches_of(const std::string& quant, const Paths& models) {
    Paths matches, plain;
    for (const std::string& path : models) {
        if (!has_word(path, quant)) continue;
        matches.push_back(path);
        if (!has_word(path, "UD-" + quant)) plain.push_back(path);
    }
    return plain.size() == 1 ? plain : matches;
}

std::string pick_gguf(const ModelName& name, const Paths& models) {
    if (name.quant.empty() && models.size() == 1) return models[0];
    std::string quant = name.quant.empty() ? kDefaultQuant : name.quant;
    if (std::find(models.begin(), models.end(), quant) != models.end()) return quant;

    const Paths matches = matches_of(quant, models);
    if (matches.size() == 1) return matches[0];
    throw Error(matches.empty() ? Status::not_found : Status::invalid_argument,
                "{0} has {1} for {2}; choose with {0}:QUANT, by a file's name or a part of it: {3}", name.repository,
                matches.empty() ? "no GGUF file" : "several GGUF files", excerpt(quant),
                listed(matches.empty() ? models : matches));
}

Paths top_level(const Revision& revision) {
    Paths names;
    for (const auto& [path, file] : revision.files)
        if (path.find('/') == std::string::npos) names.push_back(path);
    return names;
}

// The smallest, since a coarser head drafts about as well. Gemma's files of such names hold another kind of drafter.
std::string preferred_draft_head(const Revision& revision) {
    Paths heads = top_level(revision);
    std::erase_if(heads, [](const std::string& name) {
        return !is_gguf_draft_head_name(name) || ascii::lower(name).find("gemma") != std::string::npos;
    });
    const auto size_of = [&](const std::string& name) { return revision.files.at(name).size; };
    return heads.empty() ? "" : std::ranges::min(heads, {}, size_of);
}

Selection select_gguf(const std::string& first, const Revision& revision) {
    Selection selection{.paths = GgufName(first).all_parts(), .gguf = first};
    Paths towers = top_level(revision);
    std::erase_if(towers, std::not_fn(is_mmproj_name));
    if (const std::string tower = preferred_mmproj(towers); !tower.empty() && tower != first)
        selection.extras.push_back(tower);
    if (const std::string head = preferred_draft_head(revision); !head.empty() && !is_gguf_companion(first))
        selection.extras.push_back(head);
    return selection;
}

Selection select_adapter(const Revision& revision) {
    Selection selection{.paths = {kAdapterFile, kAdapterWeights}, .is_adapter = true};
    for (const char* path : kSmallFiles)
        if (revision.files.contains(path)) selection.extras.emplace_back(path);
    for (const char* path : kExtraFiles)
        if (revision.files.contains(path)) selection.extras.emplace_back(path);
    return selection;
}

Error no_model(const ModelName& name, const Revision& revision) {
    if (revision.files.contains(kAdapterFile))
        return {Status::unsupported, "{} is an adapter, but has no {}", name.repository, kAdapterWeights};
    return {Status::unsupported,
            "{} has neither GGUF files nor a config.json with safetensors weights; use a release in one of these forms",
            name.repository};
}

}  // namespace

Paths Selection::all() const {
    Paths both = extras;
    both.insert(both.end(), paths.begin(), paths.end());
    return both;
}

bool is_gguf_companion(const std::string& path) {
    const std::string name = ascii::lower(path.substr(path.rfind('/') + 1));
    const auto starts = [&](const char* prefix) { return name.starts_with(prefix); };
    return name.ends_with(".gguf") &&
           (is_mmproj_name(name) || name.ends_with(".imatrix.gguf") || std::ranges::any_of(kCompanionPrefixes, starts));
}

Paths gguf_models(const Revision& revision) {
    Paths models;
    for (const auto& [path, file] : revision.files)
        if (path.ends_with(".gguf") && !is_gguf_companion(path) && GgufName(path).part() == 1) models.push_back(path);
    return models;
}

std::string quant_for(const std::string& model, const Revision& revision) {
    static const Regex kType(R"((?i)(?<![^-._/])(UD-)?(I?Q|TQ|BF|FP?|MXFP|NVFP)\d\w*(?=(-\d+-of-\d+)?\.gguf$))",
                             Regex::Kind::bytes);
    const std::optional<RegexSearcher::Match> found = RegexSearcher({.steps = 1'000'000}).find(kType, model);
    if (!found) return model;
    const std::string type = model.substr(found->begin, found->end - found->begin);
    return matches_of(type, gguf_models(revision)) == Paths{model} ? type : model;
}

Selection select_files(const ModelName& name, const Revision& revision,
                       const std::function<Json(const std::string& path)>& read_json) {
    // A file's whole name also picks a companion, such as a drafter.
    const bool names_a_file = name.quant.ends_with(".gguf") && revision.files.contains(name.quant);
    const Paths models = names_a_file ? Paths{name.quant} : gguf_models(revision);
    if (!name.quant.empty() && models.empty())
        throw Error(Status::not_found,
                    "{} has no GGUF files for {} to pick from; leave that out, or name a GGUF release", name.repository,
                    excerpt(name.quant));
    const bool wants_folder = name.quant.empty() && revision.files.contains("config.json");
    const auto read_index = [&] { return shards_of_index(read_json(kIndexFile), kIndexFile); };
    const Paths weights = wants_folder ? choose_shards(top_level(revision), read_index) : Paths{};
    const bool has_adapter = revision.files.contains(kAdapterFile) && revision.files.contains(kAdapterWeights);
    if (weights.empty() && has_adapter && name.quant.empty()) return select_adapter(revision);
    if (weights.empty() && models.empty()) throw no_model(name, revision);

    Selection selection;
    if (weights.empty()) {
        selection = select_gguf(pick_gguf(name, models), revision);
        selection.is_guess =
            !revision.lists_all_files && name.quant.empty() && !has_word(selection.gguf, kDefaultQuant);
    } else {
        if (const char* adapter = find_adapter([&](const char* path) { return revision.files.contains(path); }))
            throw Error(Status::unsupported,
                        "{} has an adapter, {}, which its weights may have been merged with already; download it "
                        "yourself, and name its {} to run them",
                        name.repository, adapter, excerpt(weights[0]));
        for (const char* path : kSmallFiles)
            if (revision.files.contains(path)) selection.paths.emplace_back(path);
        for (const char* path : kExtraFiles)
            if (revision.files.contains(path)) selection.extras.emplace_back(path);
        for (const std::string& path : top_level(revision))
            if (is_safetensors_draft_head_name(path) && std::ranges::count(weights, path) == 0)
                selection.extras.push_back(path);
        selection.paths.insert(selection.paths.end(), weights.begin(), weights.end());
    }
    for (const std::string& path : selection.paths)
        if (!revision.files.contains(path))
            throw Error(Status::not_found, "{} lacks {}, which is a part of its weights", name.repository,
                        excerpt(path));
    return selection;
}

}  // namespace kerf
