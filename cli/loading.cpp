#include "cli/loading.h"

#include "base/error.h"
#include "base/os/files.h"
#include "cli/terminal.h"
#include "runtime/hub/headers.h"
#include "runtime/images/decode.h"

namespace kerf::cli {

void add_model_argument(Flags& flags, std::string& model) {
    flags.option("MODEL", "", "A checkpoint folder, a .gguf file, or org/name[:QUANT] on Hugging Face",
                 text_into(model), true);
}

std::filesystem::path with_download_progress(
    const std::function<std::filesystem::path(const DownloadProgress&)>& fetch) {
    ProgressBar bar(ProgressBar::Unit::bytes);
    std::string current;
    return fetch([&](const std::string& file, uint64_t done, uint64_t total) {
        if (file != current && !is_terminal(stderr))
            note(text("downloading {}{}", file, total ? text(" ({})", bytes_text(total)) : ""));
        current = file;
        bar.update("downloading " + file, done, total);
    });
}

std::unique_ptr<Checkpoint> open_checkpoint(const std::string& model) {
    return Checkpoint::open(
        with_download_progress([&](const DownloadProgress& progress) { return resolve_model(model, progress); }));
}

ImageFile read_image_file(const std::filesystem::path& file) { return ImageFile(read_file(file, kMaxImageBytes + 1)); }

void Loader::add_options(Flags& flags) {
    PlanOptions& plan = plan_options_;
    flags.group("Loading");
    flags.option("--devices", "LIST", "auto (default), or such as cpu, cuda:0,cuda:1 or cuda:0,cpu",
                 text_into(plan.devices));
    flags.option("--memory", "LIST", "The devices' budgets, such as 24G,8G (default: what is free, less a margin)",
                 [&plan](const std::string& list) {
                     for (const std::string& size : split(list, ',')) plan.memory.push_back(parse_size(size));
                 });
    flags.option("--split", "LIST", "The devices' shares, such as 3,1 (default: equal if that fits, else by budget)",
                 [&plan](const std::string& list) {
                     for (const std::string& share : split(list, ','))
                         plan.shares.push_back(parse_number(share, 0, 1e6F));
                 });
    flags.option("--split-mode", "tensor|layer", "Cut every layer (default), or give each device whole layers",
                 [&plan](const std::string& mode) {
                     plan.mode = static_cast<SplitMode>(parse_choice(mode, {"tensor", "layer"}));
                 });
    flags.option("--ctx", "N", "Context per sequence, in tokens (default 32768, or the model's limit)",
                 integer_into(plan.context, 1, kMaxContext));
    flags.option("--parallel", "N", text("Sequences at once (default {})", plan.parallel),
                 integer_into(plan.parallel, 1, 256));
    flags.option("--snapshot-memory", "SIZE",
                 "Host memory for prefix reuse (default: 4G, or a quarter of what is free)",
                 [this](const std::string& size) { snapshot_memory_ = size == "0" ? 0 : parse_size(size); });
    flags.option("--image-tokens", "N", "The most tokens for one image (default 1024); 0 leaves the vision tower out",
                 integer_into(plan.image_tokens, 0, kMaxImageTokens));
    flags.option("--mmproj", "FILE", "A GGUF's vision tower (default: the mmproj file beside it)",
                 text_into(model_options_.mmproj));
    flags.option("-t,--threads", "N", "CPU threads (default: one per core)", integer_into(plan.threads, 1, 1024));
    flags.option("--quantize", "fp8|int8|int4", "Quantize 16-bit weights while loading",
                 choice_into(model_options_.quantize, {"none", "fp8", "int8", "int4"}));
    flags.option("--kv-cache", "auto|fp8", "A 16-bit or an E4M3 cache", choice_into(plan.cache, {"auto", "fp8"}));
    flags.option("--expert-rows", "LAYOUT", "For GPT-OSS with a module per expert: auto, separate or interleaved",
                 choice_into(model_options_.expert_rows, {"auto", "separate", "interleaved"}));
    flags.flag("--precise", "Scalar f32 kernels and an f32 cache on the CPU: slow, and the reference", plan.precise);
}

Checkpoint& Loader::checkpoint() {
    if (checkpoint_) return *checkpoint_;
    try {
        plan_options_.check();
    } catch (const Error& error) {
        throw UsageError(error.what());
    }
    checkpoint_ = plan_only_ ? open_for_planning(name_) : open_checkpoint(name_);
    return *checkpoint_;
}

const Model& Loader::model() {
    if (!model_) model_ = Model::describe(checkpoint(), model_options_);
    return *model_;
}

Language Loader::language() {
    Language language(checkpoint());
    for (const std::string& warning : language.warnings()) note("warning: " + warning);
    return language;
}

Plan Loader::plan() {
    Plan planned = make_plan(model(), plan_options_);
    if (!planned.fits()) planned.refusal += offer_quantization(planned.program->capacity().context);
    return planned;
}

// The one remedy that the planner cannot try by itself, since it changes the model. The coarser kind is offered only if
// it gives a longer context.
std::string Loader::offer_quantization(int wanted_context) {
    std::string offers;
    int longest = 0;
    for (const auto& [how, name] : {std::pair{Quantize::int8, "int8"}, {Quantize::int4, "int4"}}) {
        ModelOptions changed = model_options_;
        if (std::exchange(changed.quantize, how) == Quantize::int4 || longest == wanted_context) break;
        const std::unique_ptr<Model> smaller = Model::describe(checkpoint(), changed);
        if (!would_fit(*smaller, plan_options_)) continue;
        const int context = make_plan(*smaller, plan_options_).program->capacity().context;
        if (context <= longest) continue;
        longest = context;
        offers += text("; --quantize {} fits", name);
        if (context < wanted_context) offers += text(" with a context of {}", context);
    }
    return offers;
}

std::vector<ImageFile> Loader::expect_images(const std::vector<std::string>& files) {
    std::vector<ImageFile> images;
    for (const std::string& file : files) check_image(images.emplace_back(read_image_file(file)).bytes(file), file);
    needs_images_ = !files.empty();
    if (!needs_images_) plan_options_.image_tokens = 0;
    return images;
}

Engine Loader::load() {
    Plan planned = plan();
    if (needs_images_ && !planned.images) ImageReader(planned.no_images).check_usable();
    for (const std::string& line : model().info().notes)
        if (line.starts_with("--")) note("note: " + line);  // about a flag; `kerf plan` shows the others
    for (const std::string& warning : planned.warnings) note("warning: " + warning);
    ProgressBar bar(ProgressBar::Unit::bytes);
    Engine engine(
        std::move(planned), [&](uint64_t done, uint64_t total) { bar.update("loading", done, total); },
        snapshot_memory_);
    bar.erase();
    for (const std::string& warning : engine.program().warnings()) note("warning: " + warning);
    if (const std::string warning = engine.snapshot_warning(); !warning.empty()) note("warning: " + warning);
    return engine;
}

}  // namespace kerf::cli
