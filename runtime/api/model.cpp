// Devices, models and tokens.
#include <algorithm>

#include "base/cancel.h"
#include "base/os/bus_error_handler.h"
#include "runtime/api/shared_model.h"

namespace kerf::api {
namespace {

static_assert(std::is_same_v<int32_t, int>, "tokens cross the boundary without a copy");

kerf_model_options read_options(const kerf_model_options* given) { return read_struct(given, "kerf_model_options"); }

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

LoadOptions load_options(const kerf_model_options& options) {
    LoadOptions load{.model = model_options(options), .plan = plan_options(options), .saves_conversations = true};
    if (options.chat_template) load.chat_template = options.chat_template;
    if (options.lora) load.adapters = {options.lora};
    if (options.snapshot_memory) load.engine.snapshot_memory = std::max<int64_t>(options.snapshot_memory, 0);
    load.set_draft(options.draft ? options.draft : "auto");
    load.plan.draft.tokens = in_range(options.draft_tokens, 0, kMostDrafts, "draft_tokens");
    load.plan.check();
    return load;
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
        if (state.file != current) note("downloading " + state.file);
        current = state.file;
        report(KERF_STAGE_DOWNLOAD, state.done, state.total);
    };
    return {.on_download = on_download,
            .on_load = [report](uint64_t done, uint64_t total) { report(KERF_STAGE_LOAD, done, total); },
            .on_note = logger(KERF_LOG_NOTE),
            .on_warning = logger(KERF_LOG_WARNING),
            .cancel = flag_of(options.cancel)};
}

void write_info(kerf_model_info known, const Device& device, const Capacity& capacity, kerf_model_info* info) {
    known.context = capacity.context;
    known.cache_tokens = int64_t{capacity.pages} * kPageTokens;
    device.name().copy(known.devices, sizeof known.devices - 1);
    write_struct(known, required(info, "info"), "kerf_model_info");
}

LoadedModel& loaded(const kerf_model* model) { return *required(model, "model")->shared->loaded; }

}  // namespace
}  // namespace kerf::api

using namespace kerf;
using namespace kerf::api;

kerf_status kerf_list_devices(void (*visit)(const kerf_device*, void*), void* user) {
    return guarded([&] {
        required(visit, "visit");
        std::vector<Device> devices = cuda_devices();
        devices.push_back(cpu_device());
        for (const Device& device : devices) {
            const std::string name = device.name();
            const char* unusable = device.unusable.empty() ? nullptr : device.unusable.c_str();
            const kerf_device shown{sizeof shown, name.c_str(),      device.model.c_str(),
                                    unusable,     device.free_bytes, device.total_bytes};
            visit(&shown, user);
        }
    });
}

kerf_status kerf_model_download(const char* name, const kerf_model_options* options) {
    return guarded([&] { fetch_model(required(name, "name"), {}, load_log(read_options(options))); });
}

kerf_status kerf_model_plan(const char* name, const kerf_model_options* options, kerf_model_info* info) {
    return guarded([&] {
        write_struct({}, required(info, "info"), "kerf_model_info");
        const kerf_model_options known = read_options(options);
        const LoadOptions wanted = load_options(known);
        const LoadLog log = load_log(known);
        const BusErrorHandler for_mapped_files;
        const DescribedModel model = DescribedModel::open_headers(required(name, "name"), wanted, log);
        throw_if_cancelled(log.cancel);
        const Plan plan = model.plan(wanted);
        std::ranges::for_each(model.info().notes, log.on_note);
        std::ranges::for_each(messages_of(plan.warnings), log.on_warning);
        if (const std::string warning = known.on_log ? tokenizer_warning(model.checkpoint()) : ""; !warning.empty())
            log.on_warning(warning);
        write_info({.vocabulary = model.info().vocabulary,
                    .memory = plan.memory(),
                    .image_tokens = plan.images ? plan.images->most_tokens() : 0,
                    .parallel = plan.parallel},
                   plan.program->device(), plan.program->capacity(), info);
        plan.check_fits();
    });
}

kerf_status kerf_model_open(const char* name, const kerf_model_options* options, kerf_model** model) {
    return guarded([&] {
        *required(model, "model") = nullptr;
        const BusErrorHandler for_mapped_files;
        const kerf_model_options known = read_options(options);
        const LoadLog log = load_log(known);
        SharedModel opened{LoadedModel::open(required(name, "name"), load_options(known), log), log.on_warning};
        *model = new kerf_model{std::make_shared<SharedModel>(std::move(opened))};
    });
}

void kerf_model_free(kerf_model* model) { delete model; }

kerf_status kerf_model_get_info(const kerf_model* model, kerf_model_info* info) {
    return guarded([&] {
        const Engine& engine = loaded(model).engine();
        write_info({.vocabulary = engine.vocabulary(),
                    .memory = loaded(model).memory(),
                    .image_tokens = engine.images().most_tokens(),
                    .parallel = engine.parallel()},
                   engine.device(), engine.capacity(), info);
    });
}

kerf_status kerf_tokenize(const kerf_model* model, const char* text, int32_t* tokens, size_t capacity, size_t* count) {
    return guarded([&] {
        *required(count, "count") = 0;
        const std::vector<int> all = loaded(model).language().tokenizer().encode(required(text, "text"));
        if (capacity) std::copy_n(all.begin(), std::min(capacity, all.size()), required(tokens, "tokens"));
        *count = all.size();
    });
}

kerf_status kerf_token_bytes(const kerf_model* model, int32_t token, const char** bytes, size_t* size) {
    return guarded([&] {
        const LoadedModel& owner = loaded(model);
        const Tokenizer& tokenizer = owner.language().tokenizer();
        in_range(token, 0, std::max(owner.engine().vocabulary(), tokenizer.size()) - 1, "token");
        const std::string_view spelling = tokenizer.bytes(token);
        *required(bytes, "bytes") = spelling.empty() ? "" : spelling.data();
        *required(size, "size") = spelling.size();
    });
}

kerf_status kerf_logits(kerf_model* model, const int32_t* tokens, size_t count, float* logits, size_t capacity,
                        const kerf_cancel* cancel) {
    return guarded([&] {
        std::vector<int> sequence(required(tokens, "tokens"), tokens + count);
        required(logits, "logits");
        if (const size_t vocabulary = loaded(model).engine().vocabulary(); capacity < vocabulary)
            throw Error(Status::invalid_argument, "there is room for {} logits, but the model has {}", capacity,
                        vocabulary);
        std::ranges::copy(next_logits(loaded(model).engine(), std::move(sequence), flag_of(cancel)), logits);
    });
}
