#include "cli/loading.h"

#include "base/error.h"
#include "base/os/files.h"
#include "base/setting.h"
#include "cli/terminal.h"
#include "runtime/images/decode.h"

namespace kerf::cli {
namespace {

void warn(const std::string& line) { note("warning: " + line); }

}  // namespace

void add_model_argument(Flags& flags, std::string& model, bool required) {
    flags.option(
        "MODEL", "", "A checkpoint folder, a .gguf file, org/name[@REVISION][:QUANT], or ollama:NAME",
        [&model, required](const std::string& value) {
            if (value.empty() && !required) throw UsageError("must not be empty");  // an unset variable, say
            model = value;
        },
        required);
}

void add_template_option(Flags& flags, std::filesystem::path& file) {
    flags.option("--chat-template", "FILE", "A Jinja template to use in place of the checkpoint's", text_into(file));
}

LoadLog download_log() {
    const auto bar = std::make_shared<ProgressBar>(ProgressBar::Unit::downloaded_bytes);
    const auto on_download = [bar, current = std::string()](const DownloadState& state) mutable {
        const std::string label = (state.verifying ? "verifying " : "downloading ") + state.file;
        if (label != current && !is_terminal(stderr))
            note(text("{} ({} of {} in all)", label, bytes_text(state.done), bytes_text(state.total)));
        current = label;
        if (state.done == state.total) return bar->erase();  // the log may outlive the download
        bar->update(state.verifying ? "verifying" : "downloading", state.done, state.total);
    };
    return {.on_download = on_download, .on_warning = [bar](const std::string& line) {
                bar->erase();
                warn(line);
            }};
}

ImageFile read_image_file(const std::filesystem::path& file) { return ImageFile(read_file(file, kMaxImageBytes + 1)); }

void Loader::add_options(Flags& flags) {
    PlanOptions& plan = options_.plan;
    flags.group("Loading");
    flags.option("--devices", "LIST", "auto (default), or such as cpu, cuda:0,cuda:1 or cuda:0,cpu",
                 text_into(plan.devices));
    flags.option("--memory", "LIST", "The devices' budgets, such as 24G,8G (default: what is free, less a margin)",
                 [&plan](const std::string& list) {
                     for (const std::string& size : split(list, ',')) plan.memory.push_back(parse_size(size));
                 });
    flags.option("--split", "LIST", "The devices' shares, such as 3,1 (default: by speed if that fits, else by budget)",
                 [&plan](const std::string& list) {
                     for (const std::string& share : split(list, ','))
                         plan.shares.push_back(parse_number(share, 0, 1e6F));
                 });
    flags.option("--split-mode", "tensor|layer",
                 "Cut every layer, or give each device whole ones (default: the faster)",
                 [&plan](const std::string& mode) {
                     plan.mode = static_cast<SplitMode>(parse_choice(mode, {"tensor", "layer"}));
                 });
    flags.option("--ctx", "N", "Context per sequence, in tokens (default 32768, or the model's limit)",
                 tokens_into(plan.context, kMaxContext));
    flags.option("--parallel", "N", text("Sequences at once (default {})", plan.parallel),
                 integer_into(plan.parallel, 1, kMaxParallel));
    flags.option("--cache-tokens", "N", "The cache that they share (default: what fits, up to a context for each)",
                 tokens_into(plan.cache_tokens, kMaxCacheTokens));
    flags.option(
        "--snapshot-memory", "SIZE", "Host memory for prefix reuse (default: 4G, or a quarter of what is free)",
        [this](const std::string& size) { options_.engine.snapshot_memory = size == "0" ? 0 : parse_size(size); });
    flags.option("--image-tokens", "N", "The most tokens for one image (default 1024); 0 leaves the vision tower out",
                 integer_into(plan.image_tokens, 0, kMaxImageTokens));
    flags.option("--mmproj", "FILE", "A GGUF's vision tower (default: the mmproj file beside it)",
                 text_into(options_.model.mmproj));
    flags.repeatable("--lora", "PATH[:SCALE]", "A PEFT or GGUF adapter to apply; may be repeated", options_.adapters);
    add_template_option(flags, options_.chat_template);
    flags.option("-t,--threads", "N", "CPU threads (default: one per performance core)",
                 integer_into(plan.threads, 1, 1024));
    flags.option("--quantize", "fp8|int8|int4", "Quantize 16-bit weights while loading",
                 choice_into(options_.model.quantize, {"none", "fp8", "int8", "int4"}));
    flags.option("--kv-cache", "auto|fp8", "A 16-bit or an E4M3 cache", choice_into(plan.cache, {"auto", "fp8"}));
    flags.option("--activations", "auto|8|16", "Their bits in a GPU's long steps; auto is 8 where that is much faster",
                 choice_into(plan.activations, {"auto", "8", "16"}));
    flags.option("--expert-rows", "LAYOUT", "For GPT-OSS with a module per expert: auto, separate or interleaved",
                 choice_into(options_.model.expert_rows, {"auto", "separate", "interleaved"}));
    const std::string usual = options_.plan.draft.any() ? "auto" : "off";
    flags.option("--draft", "auto|off|lookup|mtp|MODEL",
                 text("Speculation: by lookup, the model's MTP head or a smaller model (default {})", usual),
                 [this](const std::string& choice) {
                     if (choice.empty()) throw UsageError("must be auto, off, lookup, mtp or a model");
                     options_.set_draft(choice);
                 });
    flags.option("--draft-tokens", "N", "Drafts in a round (default: it follows the acceptance and the load)",
                 integer_into(plan.draft.tokens, 1, kMostDrafts));
    flags.flag("--precise", "Scalar f32 kernels and an f32 cache on the CPU: slow, and the reference", plan.precise);
}

void Loader::check_options() const {
    try {
        options_.plan.check();
    } catch (const Error& error) {
        throw UsageError(error.what());
    }
}

DescribedModel& Loader::model() {
    if (model_) return *model_;
    check_options();
    if (options_.plan.absent_cards)
        return model_.emplace(DescribedModel::open_headers(name_, options_, download_log()));
    return model_.emplace(DescribedModel::open(name_, options_, download_log()));
}

const Language& Loader::language() { return model().read_language(options_, {.on_warning = warn}); }

std::vector<ImageFile> Loader::expect_images(const std::vector<std::string>& files) {
    std::vector<ImageFile> images;
    for (const std::string& file : files) check_image(images.emplace_back(read_image_file(file)).bytes(file), file);
    options_.needs_images = !files.empty();
    if (files.empty()) options_.plan.image_tokens = 0;
    return images;
}

std::unique_ptr<LoadedModel> Loader::load() {
    ProgressBar bar(ProgressBar::Unit::bytes);
    const LoadLog log{.on_load = [&](uint64_t done, uint64_t total) { bar.update("loading", done, total); },
                      .on_note =
                          [](const std::string& line) {
                              if (starts_with_setting(line)) note("note: " + line);  // `kerf plan` shows the others
                          },
                      .on_warning =
                          [&](const std::string& line) {
                              bar.erase();
                              warn(line);
                          }};
    return LoadedModel::open(std::move(model()), options_, log);
}

}  // namespace kerf::cli
