#include "runtime/api/model_options.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/os/bus_error_handler.h"
#include "runtime/hub/opening.h"

namespace kerf::api {
namespace {

ModelOptions model_options(const kerf_model_options& options) {
    return {static_cast<Quantize>(choice(options.quantize, {"none", "fp8", "int8", "int4"}, "quantize")),
            static_cast<ExpertRows>(choice(options.expert_rows, {"auto", "separate", "interleaved"}, "expert_rows")),
            options.mmproj ? std::filesystem::absolute(options.mmproj) : ""};
}

PlanOptions plan_options(const kerf_model_options& options) {
    PlanOptions plan;
    if (options.devices) plan.devices = options.devices;
    if (options.memory_count)
        plan.memory.assign(required(options.memory, "memory"), options.memory + options.memory_count);
    if (options.split_count) plan.shares.assign(required(options.split, "split"), options.split + options.split_count);
    if (options.split_mode)
        plan.mode = static_cast<SplitMode>(choice(options.split_mode, {"tensor", "layer"}, "split_mode"));
    plan.context = in_range(options.context, 0, kMaxContext, "context");
    plan.parallel = in_range(options.parallel, 0, kMaxParallel, "parallel");
    plan.cache_tokens = in_range(options.cache_tokens, 0, kMaxCacheTokens, "cache_tokens");
    plan.threads = in_range(options.threads, 0, 1024, "threads");
    if (options.image_tokens)
        plan.image_tokens = in_range(std::max(options.image_tokens, 0), 0, kMaxImageTokens, "image_tokens");
    plan.cache = static_cast<CacheType>(choice(options.kv_cache, {"auto", "fp8"}, "kv_cache"));
    plan.activations = static_cast<Activations>(choice(options.activations, {"auto", "8", "16"}, "activations"));
    plan.check();
    return plan;
}

// The options that say what to fetch besides the model, and how.
void name_files(const kerf_model_options& options, LoadOptions& load) {
    load.hub = hub_options(options);
    if (options.lora) load.adapters = {options.lora};
    load.set_draft(options.draft ? options.draft : "auto");
}

}  // namespace

kerf_model_options read_options(const kerf_model_options* given) { return read_struct(given, "kerf_model_options"); }

HubOptions hub_options(const kerf_model_options& options) {
    HubOptions hub{.offline = options.offline};
    if (options.hub_cache) hub.cache = options.hub_cache;
    if (options.hub_token) hub.token = options.hub_token;
    return hub;
}

LoadOptions load_options(const kerf_model_options& options) {
    LoadOptions load{.model = model_options(options), .plan = plan_options(options), .saves_conversations = true};
    load.use = ModelUse::either;
    if (options.chat_template) load.chat_template = options.chat_template;
    if (options.snapshot_memory) load.engine.snapshot_memory = std::max<int64_t>(options.snapshot_memory, 0);
    name_files(options, load);
    load.plan.draft.tokens = in_range(options.draft_tokens, 0, kMostDrafts, "draft_tokens");
    load.plan.check();
    return load;
}

void download(const char* name, const kerf_model_options& options) {
    LoadOptions wanted;
    name_files(options, wanted);
    const LoadLog log = load_log(options);
    const HubSettings settings = hub_settings(wanted.hub, log);
    const Verify verify = options.verify ? Verify::yes : Verify::no;
    const BusErrorHandler for_mapped_files;  // only an adapter's files tell its base
    download_model(name, wanted.adapters, verify, log.on_download, settings);
    if (!wanted.drafter.empty()) download_model(wanted.drafter, {}, verify, log.on_download, settings);
}

LoadLog load_log(const kerf_model_options& options) {
    const auto report = [options](kerf_stage stage, uint64_t done, uint64_t total) {
        if (options.on_progress) options.on_progress(stage, done, total, options.user);
        throw_if_cancelled(flag_of(options.cancel));
    };
    const auto logger = [&](kerf_log_level level) {
        return [level, on_log = options.on_log, user = options.user](const std::string& line) {
            if (on_log) on_log(level, with_fields(line).c_str(), user);
        };
    };
    const auto on_download = [report, note = logger(KERF_LOG_NOTE),
                              current = std::string()](const DownloadState& state) mutable {
        const std::string doing = (state.verifying ? "verifying " : "downloading ") + state.file;
        if (doing != current) note(doing);
        current = doing;
        report(state.verifying ? KERF_STAGE_VERIFY : KERF_STAGE_DOWNLOAD, state.done, state.total);
    };
    return {.on_download = on_download,
            .on_load = [report](uint64_t done, uint64_t total) { report(KERF_STAGE_LOAD, done, total); },
            .on_note = logger(KERF_LOG_NOTE),
            .on_warning = logger(KERF_LOG_WARNING),
            .cancel = flag_of(options.cancel)};
}

}  // namespace kerf::api
