// Devices, models and tokens.
#include <algorithm>

#include "base/cancel.h"
#include "base/os/bus_error_handler.h"
#include "base/utf8.h"
#include "runtime/api/model_options.h"

namespace kerf::api {
namespace {

static_assert(std::is_same_v<int32_t, int>, "tokens cross the boundary without a copy");

// As many whole characters as fit. The field is zeroed.
void fill(std::span<char> field, std::string_view words) {
    words = words.substr(0, field.size() - 1);
    words.substr(0, find_invalid_utf8(words)).copy(field.data(), field.size());
}

void write_info(kerf_model_info known, const ModelFacts& facts, const Device& device, const Capacity& capacity,
                kerf_model_info* info) {
    fill(known.name, facts.name);
    fill(known.architecture, facts.architecture);
    fill(known.quantization, facts.quantization);
    known.trained_context = facts.trained_context;
    known.has_draft_head = facts.has_draft_head;
    known.embedding_dimensions = facts.embedding_dimensions;
    known.chats = facts.chats;
    known.takes_tools = facts.takes_tools;
    known.reasons = facts.reasons;
    known.context = capacity.context;
    known.cache_tokens = int64_t{capacity.pages} * kPageTokens;
    fill(known.devices, device.name());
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
                   model.facts(wanted), plan.program->device(), plan.program->capacity(), info);
        plan.check_fits();
    });
}

kerf_status kerf_model_open(const char* name, const kerf_model_options* options, kerf_model** model) {
    return guarded([&] {
        *required(model, "model") = nullptr;
        const kerf_model_options known = read_options(options);
        const LoadOptions wanted = load_options(known);
        const LoadLog log = load_log(known);
        required(name, "name");
        if (known.verify) download(name, known);
        const BusErrorHandler for_mapped_files;
        SharedModel opened{LoadedModel::open(name, wanted, log), log.on_warning};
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
                   loaded(model).facts(), engine.device(), engine.capacity(), info);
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
        loaded(model).check_use(ModelUse::text);
        if (const size_t vocabulary = loaded(model).engine().vocabulary(); capacity < vocabulary)
            throw Error(Status::invalid_argument, "there is room for {} logits, but the model has {}", capacity,
                        vocabulary);
        std::ranges::copy(next_logits(loaded(model).engine(), std::move(sequence), flag_of(cancel)), logits);
    });
}
