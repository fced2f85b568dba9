// The one way from a model's name to an engine that runs it.
#pragma once

#include "runtime/chatting.h"
#include "runtime/embedding.h"
#include "runtime/hub/hub.h"
#include "runtime/model_facts.h"

namespace kerf {

enum class ModelUse : uint8_t { text, embeddings, either };

struct LoadOptions {
    HubOptions hub;
    ModelOptions model;
    PlanOptions plan;
    EngineOptions engine;
    std::filesystem::path chat_template;  // a file to use in place of the checkpoint's own
    bool needs_images = false;            // refuse a model that takes none, before the long load
    bool saves_conversations = false;     // sample the weights for their identity
    std::string drafter;                  // the name of a smaller model, a DFlash drafter or a file with an MTP head
    std::vector<std::string> adapters;    // each a name as that of a model, with an optional ":SCALE"
    ModelUse use = ModelUse::text;        // a model of the other kind is refused, before the long load

    // Takes "auto", "off", "lookup", "mtp", or a name for `drafter`.
    void set_draft(const std::string& choice);
};

// Any of these may be empty. The two progresses may throw, to cancel.
struct LoadLog {
    DownloadProgress on_download;
    LoadProgress on_load;
    std::function<void(const std::string&)> on_note, on_warning;
    const std::atomic<bool>* cancel = nullptr;
    std::function<void(const Plan&)> on_plan;  // before anything is allocated for it; it too may throw
};

HubSettings hub_settings(const HubOptions& options, const LoadLog& log);

// A model whose headers have been read. A caller may look at it, and choose its options, before it is loaded.
class DescribedModel {
public:
    static DescribedModel open(const std::string& name, const LoadOptions& options, const LoadLog& log);

    // For a plan alone: of a model that is not in the cache, only the headers are fetched.
    static DescribedModel open_headers(const std::string& name, const LoadOptions& options, const LoadLog& log);

    const Checkpoint& checkpoint() const { return *checkpoint_; }
    const ModelInfo& info() const { return model_->info(); }
    bool has_named_mtp_head() const { return options_.draft_head && !info().draft_block; }
    ModelFacts facts(const LoadOptions& options) const;

    // Throws Status::unsupported, naming the model, if it was not made for that.
    void check_use(ModelUse use) const;

    // The first call reads it. Without one the model will take only bare tokens, and needs no tokenizer.
    const Language& read_language(const LoadOptions& options, const LoadLog& log);

    // A refusal also offers to quantize, if that would fit.
    Plan plan(const LoadOptions& options) const;

private:
    friend class LoadedModel;

    DescribedModel(std::unique_ptr<Checkpoint> checkpoint, const ModelOptions& options);
    static DescribedModel open(const std::string& name, const LoadOptions& options, const LoadLog& log,
                               Checkpoint::Contents contents);
    void offer_quantization(const PlanOptions& options, int wanted_context, Advice& refusal) const;
    void add_drafter(std::unique_ptr<Checkpoint> files);
    void check_drafter_tokens() const;

    ModelOptions options_;
    std::unique_ptr<Checkpoint> checkpoint_;
    std::unique_ptr<Model> model_;
    std::filesystem::path text_folder_;  // for this and the next, see OpenedModel
    std::vector<std::shared_ptr<const void>> header_folders_;
    std::unique_ptr<const Language> language_;
    std::unique_ptr<DescribedModel> drafter_;
};

// Any number of threads may use one at once.
class LoadedModel {
public:
    static std::unique_ptr<LoadedModel> open(const std::string& name, const LoadOptions& options, const LoadLog& log);
    static std::unique_ptr<LoadedModel> open(DescribedModel model, const LoadOptions& options, const LoadLog& log);

    Engine& engine() { return engine_; }
    const Engine& engine() const { return engine_; }
    uint64_t memory() const { return memory_; }  // on all devices together
    const ModelFacts& facts() const { return facts_; }

    // All below need the language to have been read.
    const Language& language() const { return *described_.language_; }

    // These, and those below, throw as check_use does.
    void check_use(ModelUse use) const { described_.check_use(use); }
    Embedder embedder(const EmbeddingOptions& options) const;
    const PromptBuilder& prompts() const;
    Stream submit(Request request);

    // As in chatting.h. The last two need LoadOptions::saves_conversations.
    ReplyOutcome reply(Conversation& conversation, const GenerationOptions& options, const ReplyListener& listener);
    ReplyOutcome go_on(Conversation& conversation, const GenerationOptions& options, const ReplyListener& listener);
    int save(const std::filesystem::path& path, const Conversation& conversation, const std::atomic<bool>* cancel);
    Restored load(const std::filesystem::path& path, Conversation& conversation, const std::atomic<bool>* cancel);

private:
    LoadedModel(DescribedModel model, Plan plan, const LoadOptions& options, const LoadLog& log);

    const DescribedModel described_;
    const ModelFacts facts_;
    const uint64_t memory_;
    Engine engine_;
    TokenCache token_cache_{size_t{64} << 20};  // about 70 chats of 100,000 tokens
    std::optional<PromptBuilder> prompts_;
    std::optional<ModelIdentity> identity_;
};

}  // namespace kerf
