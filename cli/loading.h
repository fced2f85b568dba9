// The flags and the steps that every command which loads a model shares.
#pragma once

#include "cli/flags.h"
#include "runtime/engine/engine.h"
#include "runtime/hub/hub.h"
#include "runtime/language.h"
#include "runtime/model_identity.h"

namespace kerf::cli {

void add_model_argument(Flags& flags, std::string& model);

// Calls `fetch` with a progress bar, or with a line per file where stderr is no terminal.
std::filesystem::path with_download_progress(
    const std::function<std::filesystem::path(const DownloadProgress&)>& fetch);

// Downloads the model first if need be.
std::unique_ptr<Checkpoint> open_checkpoint(const std::string& model);

// It may be a pipe.
ImageFile read_image_file(const std::filesystem::path& file);

class Loader {
public:
    // Declares MODEL. The options come later in the help, so they are declared apart.
    explicit Loader(Flags& flags) { add_model_argument(flags, name_); }
    void add_options(Flags& flags);

    // For a command to adjust, once the flags are parsed.
    PlanOptions& options() { return plan_options_; }
    std::optional<uint64_t>& snapshot_memory() { return snapshot_memory_; }

    const std::string& name() const { return name_; }
    // Nothing will be loaded, so the weights need not be downloaded, nor the cards be there.
    void plan_only() { plan_only_ = plan_options_.absent_cards = true; }

    Checkpoint& checkpoint();
    const Model& model();
    Language language();  // prints its warnings
    ModelIdentity identity() { return ModelIdentity::of(checkpoint(), model_options_, model().info().mmproj()); }
    Plan plan();

    // Prints the plan's warnings, and shows the progress.
    Engine load();

    // For a command that knows all of its images beforehand. Reads them, and throws as check_image does, before
    // anything is loaded. Without any, the vision tower is left out.
    std::vector<ImageFile> expect_images(const std::vector<std::string>& files);

private:
    std::string offer_quantization(int wanted_context);

    std::string name_;
    bool plan_only_ = false;
    ModelOptions model_options_;
    PlanOptions plan_options_;
    std::optional<uint64_t> snapshot_memory_;
    bool needs_images_ = false;
    std::unique_ptr<Checkpoint> checkpoint_;
    std::unique_ptr<Model> model_;
};

}  // namespace kerf::cli
