// Devices, models and tokens.
#include <algorithm>

#include "base/cancel.h"
#include "base/os/bus_error_handler.h"
#include "runtime/api/shared_model.h"
#include "runtime/hub/headers.h"
#include "runtime/hub/hub.h"

namespace kerf::api {
namespace {

static_assert(std::is_same_v<int32_t, int>, "tokens cross the boundary without a copy");

constexpr std::chrono::milliseconds kCancelInterval{20};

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
    plan.threads = in_range(options.threads, 0, 1024, "threads");
    if (options.image_tokens)
        plan.image_tokens = in_range(std::max(options.image_tokens, 0), 0, kMaxImageTokens, "image_tokens");
    plan.cache = static_cast<CacheType>(choice(options.kv_cache, {"auto", "fp8"}, "kv_cache"));
    plan.check();
    return plan;
}

void report(const kerf_model_options& options, kerf_stage stage, uint64_t done, uint64_t total) {
    if (options.on_progress) options.on_progress(stage, done, total, options.user);
    throw_if_cancelled(flag_of(options.cancel));
}

HubSettings hub_settings(const kerf_model_options& options) {
    HubSettings settings = HubSettings::from_environment();
    settings.cancel = flag_of(options.cancel);
    return settings;
}

std::filesystem::path fetch(const char* name, const kerf_model_options& options) {
    throw_if_cancelled(flag_of(options.cancel));
    std::string current;
    const auto on_progress = [&](const std::string& file, uint64_t done, uint64_t total) {
        if (options.on_log && file != current)
            options.on_log(KERF_LOG_NOTE, ("downloading " + file).c_str(), options.user);
        current = file;
        report(options, KERF_STAGE_DOWNLOAD, done, total);
    };
    return resolve_model(required(name, "name"), on_progress, hub_settings(options));
}

Plan logged_plan(const Model& model, const PlanOptions& wanted, const kerf_model_options& options) {
    throw_if_cancelled(flag_of(options.cancel));
    Plan plan = make_plan(model, wanted);
    if (!options.on_log) return plan;
    for (const std::string& note : model.info().notes) options.on_log(KERF_LOG_NOTE, note.c_str(), options.user);
    for (const std::string& warning : plan.warnings) options.on_log(KERF_LOG_WARNING, warning.c_str(), options.user);
    return plan;
}

kerf_model_info info_of(const Plan& plan, const Model& model) {
    kerf_model_info info{.context = plan.program->capacity().context,
                         .vocabulary = model.info().vocabulary,
                         .image_tokens = plan.images ? plan.images->most_tokens() : 0};
    for (const Plan::Use& use : plan.devices) info.memory += use.footprint.total();
    plan.program->device().name().copy(info.devices, sizeof info.devices - 1);
    return info;
}

SharedModel& shared(const kerf_model* model) { return *required(model, "model")->shared; }

}  // namespace

SharedModel::SharedModel(const char* name, const kerf_model_options& options)
    : on_log_(options.on_log),
      user_(options.user),
      model_options_(model_options(options)),
      plan_options_(plan_options(options)),
      checkpoint_(Checkpoint::open(fetch(name, options))),
      model_(Model::describe(*checkpoint_, model_options_)),
      language_(*checkpoint_),
      engine_(load(options)),
      identity_(ModelIdentity::of(*checkpoint_, model_options_, model_->info().mmproj())) {
    for (const std::string& warning : language_.warnings()) log(KERF_LOG_WARNING, warning);
    info_.image_tokens = images().most_tokens();
    for (const std::string& warning : engine_.program().warnings()) log(KERF_LOG_WARNING, warning);
    if (const std::string warning = engine_.snapshot_warning(); !warning.empty()) log(KERF_LOG_WARNING, warning);
}

Engine SharedModel::load(const kerf_model_options& options) {
    Plan plan = logged_plan(*model_, plan_options_, options);
    info_ = info_of(plan, *model_);
    std::optional<uint64_t> snapshot_memory;
    if (options.snapshot_memory) snapshot_memory = std::max<int64_t>(options.snapshot_memory, 0);
    return {std::move(plan), [&](uint64_t done, uint64_t total) { report(options, KERF_STAGE_LOAD, done, total); },
            snapshot_memory};
}

void SharedModel::log(kerf_log_level level, const std::string& message) const {
    if (on_log_) on_log_(level, message.c_str(), user_);
}

void SharedModel::with_engine(const kerf_cancel* cancel, const std::function<void(Engine&)>& use) {
    const std::thread::id self = std::this_thread::get_id();
    std::unique_lock lock(mutex_);
    if (!queue_.empty() && queue_.front() == self)
        throw Error(Status::invalid_argument, "a callback cannot compute with the model whose reply it is getting");
    const auto place = queue_.insert(queue_.end(), self);
    const auto leave = [&] {
        if (!lock) lock.lock();
        queue_.erase(place);
        released_.notify_all();
    };
    try {
        do {
            throw_if_cancelled(flag_of(cancel));
        } while (!released_.wait_for(lock, kCancelInterval, [&] { return queue_.front() == self; }));
        lock.unlock();
        use(engine_);
    } catch (...) {
        leave();
        throw;
    }
    leave();
}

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
    return guarded([&] { fetch(name, read_options(options)); });
}

kerf_status kerf_model_plan(const char* name, const kerf_model_options* options, kerf_model_info* info) {
    return guarded([&] {
        write_struct({}, required(info, "info"), "kerf_model_info");
        const kerf_model_options known = read_options(options);
        const ModelOptions described = model_options(known);
        const PlanOptions wanted = plan_options(known);
        const BusErrorHandler for_mapped_files;
        const std::unique_ptr<Checkpoint> checkpoint = open_for_planning(required(name, "name"), hub_settings(known));
        const std::unique_ptr<Model> model = Model::describe(*checkpoint, described);
        const Plan plan = logged_plan(*model, wanted, known);
        if (const std::string warning = known.on_log ? tokenizer_warning(*checkpoint) : ""; !warning.empty())
            known.on_log(KERF_LOG_WARNING, warning.c_str(), known.user);
        write_struct(info_of(plan, *model), info, "kerf_model_info");
        if (!plan.fits()) throw Error(Status::out_of_memory, "{}", plan.refusal);
    });
}

kerf_status kerf_model_open(const char* name, const kerf_model_options* options, kerf_model** model) {
    return guarded([&] {
        *required(model, "model") = nullptr;
        const BusErrorHandler for_mapped_files;
        *model = new kerf_model{std::make_shared<SharedModel>(name, read_options(options))};
    });
}

void kerf_model_free(kerf_model* model) { delete model; }

kerf_status kerf_model_get_info(const kerf_model* model, kerf_model_info* info) {
    return guarded([&] { write_struct(shared(model).info(), required(info, "info"), "kerf_model_info"); });
}

kerf_status kerf_tokenize(const kerf_model* model, const char* text, int32_t* tokens, size_t capacity, size_t* count) {
    return guarded([&] {
        *required(count, "count") = 0;
        const std::vector<int> all = shared(model).language().tokenizer().encode(required(text, "text"));
        if (capacity) std::copy_n(all.begin(), std::min(capacity, all.size()), required(tokens, "tokens"));
        *count = all.size();
    });
}

kerf_status kerf_token_bytes(const kerf_model* model, int32_t token, const char** bytes, size_t* size) {
    return guarded([&] {
        const SharedModel& owner = shared(model);
        const Tokenizer& tokenizer = owner.language().tokenizer();
        in_range(token, 0, std::max(owner.info().vocabulary, tokenizer.size()) - 1, "token");
        const std::string_view spelling = tokenizer.bytes(token);
        *required(bytes, "bytes") = spelling.empty() ? "" : spelling.data();
        *required(size, "size") = spelling.size();
    });
}

kerf_status kerf_logits(kerf_model* model, const int32_t* tokens, size_t count, float* logits, size_t capacity,
                        const kerf_cancel* cancel) {
    return guarded([&] {
        const std::span<const int> sequence(required(tokens, "tokens"), count);
        required(logits, "logits");
        if (const size_t vocabulary = shared(model).info().vocabulary; capacity < vocabulary)
            throw Error(Status::invalid_argument, "there is room for {} logits, but the model has {}", capacity,
                        vocabulary);
        shared(model).with_engine(
            cancel, [&](Engine& engine) { std::ranges::copy(next_logits(engine, sequence, flag_of(cancel)), logits); });
    });
}
