// What a kerf_model and its chats have in common.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/api/boundary.h"
#include "runtime/chat/prompt_builder.h"
#include "runtime/engine/generation.h"
#include "runtime/model_identity.h"

namespace kerf::api {

class SharedModel {
public:
    SharedModel(const char* name, const kerf_model_options& options);

    const Language& language() const { return language_; }
    const kerf_model_info& info() const { return info_; }
    const ImageReader& images() const { return engine_.images(); }
    const PromptBuilder& prompts() const { return prompts_; }
    const ModelIdentity& identity() const { return identity_; }
    void log(kerf_log_level level, const std::string& message) const;

    // Waits until no other thread uses the engine. Refuses a call from within `use`, which would wait for ever.
    void with_engine(const kerf_cancel* cancel, const std::function<void(Engine&)>& use);

private:
    Engine load(const kerf_model_options& options);

    decltype(kerf_model_options::on_log) on_log_;
    void* user_;
    ModelOptions model_options_;
    PlanOptions plan_options_;
    std::unique_ptr<Checkpoint> checkpoint_;
    std::unique_ptr<Model> model_;
    Language language_;
    kerf_model_info info_{};
    Engine engine_;
    ModelIdentity identity_;
    PromptBuilder prompts_{language_.tokenizer(), engine_.images(), engine_.context()};

    std::mutex mutex_;
    std::condition_variable released_;
    std::list<std::thread::id> queue_;  // the first has the engine
};

// A reply as the caller asked for it.
struct ReplyCall {
    // Clears `to_fill`, which may be null, so that a bad one is refused before the work.
    ReplyCall(const Language& language, const kerf_reply_options* given, kerf_reply_info* to_fill);

    // Fills in `info`, and throws if the reply was interrupted. Returns whether its tool calls should be made.
    bool conclude(const ReplyOutcome& outcome, int context) const;

    kerf_reply_options options;
    kerf_reply_info* info;
    GenerationOptions generation;
    ReplyListener listener;
};

}  // namespace kerf::api

struct kerf_model {
    std::shared_ptr<kerf::api::SharedModel> shared;
};
