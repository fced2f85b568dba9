#include "runtime/loaded_model.h"

#include "base/cancel.h"
#include "base/setting.h"
#include "runtime/hub/opening.h"

namespace kerf {
namespace {

void tell(const std::function<void(const std::string&)>& listener, const std::vector<std::string>& lines) {
    if (!listener) return;
    for (const std::string& line : lines) listener(line);
}

std::string draft_choices() { return setting(Setting::draft) + " takes auto, off, lookup, mtp or a model"; }

// Its own adapters would change only how well it guesses.
std::unique_ptr<Checkpoint> open_drafter(const std::string& name, Checkpoint::Contents contents, const LoadLog& log,
                                         const HubSettings& settings) {
    try {
        return open_model(name, {}, contents, log.on_download, settings).checkpoint;
    } catch (const Error& error) {
        if (error.status() != Status::not_found) throw;
        throw Error(error.status(), "{}, and {}", draft_choices(), error.what());
    }
}

}  // namespace

void LoadOptions::set_draft(const std::string& choice) {
    if (choice.empty()) throw Error(Status::invalid_argument, "{}", draft_choices());
    const bool is_name = choice != "auto" && choice != "off" && choice != "lookup" && choice != "mtp";
    drafter = is_name ? choice : "";
    plan.draft = {.lookup = choice != "off" && choice != "mtp",
                  .head = choice == "auto" || choice == "mtp",
                  .optional = choice == "auto",
                  .tokens = plan.draft.tokens};
}

HubSettings hub_settings(const HubOptions& options, const LoadLog& log) {
    throw_if_cancelled(log.cancel);
    HubSettings settings = HubSettings::from_environment(options);
    settings.cancel = log.cancel;
    settings.on_warning = log.on_warning;
    return settings;
}

DescribedModel::DescribedModel(std::unique_ptr<Checkpoint> checkpoint, const ModelOptions& options)
    : options_(options), checkpoint_(std::move(checkpoint)), model_(Model::describe(*checkpoint_, options)) {}

DescribedModel DescribedModel::open(const std::string& name, const LoadOptions& options, const LoadLog& log,
                                    Checkpoint::Contents contents) {
    const HubSettings settings = hub_settings(options.hub, log);
    OpenedModel opened = open_model(name, options.adapters, contents, log.on_download, settings);
    ModelOptions adapted = options.model;
    adapted.adapters = std::move(opened.adapters);
    DescribedModel model(std::move(opened.checkpoint), adapted);
    model.text_folder_ = std::move(opened.text_folder);
    model.header_folders_ = std::move(opened.header_folders);
    if (!options.drafter.empty()) model.add_drafter(open_drafter(options.drafter, contents, log, settings));
    return model;
}

DescribedModel DescribedModel::open(const std::string& name, const LoadOptions& options, const LoadLog& log) {
    DescribedModel model = open(name, options, log, Checkpoint::Contents::all);
    model.check_use(options.use);
    return model;
}

DescribedModel DescribedModel::open_headers(const std::string& name, const LoadOptions& options, const LoadLog& log) {
    return open(name, options, log, Checkpoint::Contents::headers);
}

ModelFacts DescribedModel::facts(const LoadOptions& options) const {
    return ModelFacts::of(*checkpoint_, info(), options_.quantize,
                          choose_template(*checkpoint_, options.chat_template, text_folder_));
}

void DescribedModel::check_use(ModelUse use) const {
    if (use == ModelUse::text && info().pooling)
        throw Error(Status::unsupported, "{} is an embedding model, which writes no text", model_name(*checkpoint_));
    if (use == ModelUse::embeddings && !info().pooling)
        throw Error(Status::unsupported,
                    "{} was not made for embeddings, since it states no pooling; use a model such as Qwen3-Embedding",
                    model_name(*checkpoint_));
}

const Language& DescribedModel::read_language(const LoadOptions& options, const LoadLog& log) {
    if (language_) return *language_;
    language_ = std::make_unique<const Language>(*checkpoint_, options.chat_template, text_folder_);
    tell(log.on_warning, language_->warnings());
    return *language_;
}

void DescribedModel::add_drafter(std::unique_ptr<Checkpoint> files) {
    if (Model::is_draft_head(*files)) {
        options_.draft_head = std::move(files);
        model_ = Model::describe(*checkpoint_, options_);
        return;
    }
    drafter_.reset(new DescribedModel(std::move(files), {.quantize = options_.quantize}));
    constexpr int kMostPadding = 1024;  // models of one family pad their embeddings differently
    if (std::abs(drafter_->info().vocabulary - info().vocabulary) > kMostPadding)
        throw Error(Status::invalid_argument, "{} cannot draft for {}: it has {} tokens, and that model has {}",
                    drafter_->checkpoint().path().string(), checkpoint_->path().string(), drafter_->info().vocabulary,
                    info().vocabulary);
}

// Models of one family may differ in a few added tokens. A plan and a benchmark need no tokenizers.
void DescribedModel::check_drafter_tokens() const {
    if (!drafter_) return;
    const auto read = [&](const DescribedModel& model) -> std::unique_ptr<const Language> {
        if (!language_ && !model.checkpoint().has_data()) return nullptr;
        try {
            return std::make_unique<const Language>(model.checkpoint(), "", model.text_folder_);
        } catch (const Error&) {
            if (language_) throw;
            return nullptr;
        }
    };
    const auto just_read = language_ ? nullptr : read(*this), theirs = read(*drafter_);
    const Language* const ours = language_ ? language_.get() : just_read.get();
    if (!ours || !theirs) return;
    const Tokenizer &own = ours->tokenizer(), &other = theirs->tokenizer();
    int differing = 0;
    for (int id = 0; id < own.size(); ++id) differing += id >= other.size() || own.bytes(id) != other.bytes(id);
    if (differing > own.size() / 100)
        throw Error(Status::invalid_argument, "{} cannot draft for {}: {} of their {} tokens differ",
                    drafter_->checkpoint().path().string(), checkpoint_->path().string(), differing, own.size());
}

Plan DescribedModel::plan(const LoadOptions& options) const {
    check_drafter_tokens();
    PlanOptions wanted = options.plan;
    if (options_.draft_head) wanted.draft.head = true;
    if (drafter_) wanted.draft.model = drafter_->model_.get();
    wanted.snapshot_slots = options.engine.snapshot_memory != uint64_t{0};
    if (const std::optional<Pooling>& pooling = info().pooling) {
        wanted.draft = {};
        wanted.all_logits = pooling->mode != Pooling::Mode::last_token;
    }
    Plan planned = make_plan(*model_, wanted);
    planned.vocabulary = info().vocabulary;
    if (planned.refusal) offer_quantization(wanted, planned.program->capacity().context, *planned.refusal);
    return planned;
}

// The one remedy that the planner cannot try by itself, since it changes the model. The coarser kind is offered only if
// it gives a longer context.
void DescribedModel::offer_quantization(const PlanOptions& options, int wanted_context, Advice& refusal) const {
    int longest = 0;
    for (const auto& [how, name] : {std::pair{Quantize::int8, "int8"}, {Quantize::int4, "int4"}}) {
        ModelOptions changed = options_;
        if (std::exchange(changed.quantize, how) == Quantize::int4 || longest >= wanted_context) break;
        const std::unique_ptr<Model> smaller = Model::describe(*checkpoint_, changed);
        if (!would_fit(*smaller, options)) continue;
        const int context = make_plan(*smaller, options).program->capacity().context;
        if (context <= longest) continue;
        longest = context;
        refusal.remedies.push_back({Setting::quantize, name, context < wanted_context ? context : 0});
    }
}

std::unique_ptr<LoadedModel> LoadedModel::open(const std::string& name, const LoadOptions& options,
                                               const LoadLog& log) {
    options.plan.check();  // before a download
    DescribedModel model = DescribedModel::open(name, options, log);
    model.read_language(options, log);
    return open(std::move(model), options, log);
}

std::unique_ptr<LoadedModel> LoadedModel::open(DescribedModel model, const LoadOptions& options, const LoadLog& log) {
    throw_if_cancelled(log.cancel);
    Plan plan = model.plan(options);
    if (options.needs_images && !plan.images) ImageReader(plan.no_images).check_usable();
    tell(log.on_note, model.info().notes);
    tell(log.on_warning, messages_of(plan.warnings));
    if (log.on_plan) log.on_plan(plan);
    return std::unique_ptr<LoadedModel>(new LoadedModel(std::move(model), std::move(plan), options, log));
}

LoadedModel::LoadedModel(DescribedModel model, Plan plan, const LoadOptions& options, const LoadLog& log)
    : described_(std::move(model)),
      facts_(described_.facts(options)),
      memory_(plan.memory()),
      engine_(std::move(plan), log.on_load, options.engine) {
    tell(log.on_warning, engine_.warnings());
    if (described_.language_)
        prompts_.emplace(language().tokenizer(), token_cache_, engine_.images(), engine_.context());
    if (options.saves_conversations)
        identity_ = ModelIdentity::of(described_.checkpoint(), described_.options_, described_.info().mmproj());
}

Embedder LoadedModel::embedder(const EmbeddingOptions& options) const {
    check_use(ModelUse::embeddings);
    return {described_.info().pooling.value(), described_.info().width, language().tokenizer(), options};
}

const PromptBuilder& LoadedModel::prompts() const {
    check_use(ModelUse::text);
    return *prompts_;
}

Stream LoadedModel::submit(Request request) {
    check_use(ModelUse::text);
    return engine_.submit(language(), std::move(request));
}

ReplyOutcome LoadedModel::reply(Conversation& conversation, const GenerationOptions& options,
                                const ReplyListener& listener) {
    return reply_to(conversation, prompts(), engine_, language(), options, listener);
}

ReplyOutcome LoadedModel::go_on(Conversation& conversation, const GenerationOptions& options,
                                const ReplyListener& listener) {
    return continue_reply(conversation, prompts(), engine_, language(), options, listener);
}

int LoadedModel::save(const std::filesystem::path& path, const Conversation& conversation,
                      const std::atomic<bool>* cancel) {
    return save_conversation(path, conversation, prompts(), engine_, identity_.value(), cancel);
}

Restored LoadedModel::load(const std::filesystem::path& path, Conversation& conversation,
                           const std::atomic<bool>* cancel) {
    return load_conversation(path, conversation, engine_, identity_.value(), cancel);
}

}  // namespace kerf
