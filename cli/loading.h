// The flags and the steps that every command which loads a model shares.
#pragma once

#include "cli/flags.h"
#include "runtime/loaded_model.h"

namespace kerf::cli {

void add_model_argument(Flags& flags, std::string& model, bool required = true);
void add_template_option(Flags& flags, std::filesystem::path& file);

// Shows a bar, which is erased when this is destroyed, or a line per file where stderr is no terminal; and warnings.
LoadLog download_log();

// It may be a pipe.
ImageFile read_image_file(const std::filesystem::path& file);

class Loader {
public:
    // Declares MODEL. The options come later in the help, so they are declared apart.
    explicit Loader(Flags& flags, bool needs_model = true) {
        add_model_argument(flags, name_, needs_model);
        options_.set_draft("auto");
    }
    void add_options(Flags& flags);

    // For a command to adjust, once the flags are parsed.
    LoadOptions& options() { return options_; }

    // Throws UsageError if they make no sense, whatever the model.
    void check_options() const;

    const std::string& name() const { return name_; }
    // Nothing will be loaded, so the weights need not be downloaded, nor the cards be there.
    void plan_only() { options_.plan.absent_cards = true; }

    DescribedModel& model();
    const Language& language();  // prints its warnings, and lasts as long as what `load` gives
    Plan plan() { return model().plan(options_); }

    // Prints the plan's warnings, and shows the progress. It takes the model, so it is the last call.
    std::unique_ptr<LoadedModel> load();

    // For a command that knows all of its images beforehand. Reads them, and throws as check_image does, before
    // anything is loaded. Without any, the vision tower is left out.
    std::vector<ImageFile> expect_images(const std::vector<std::string>& files);

private:
    std::string name_;
    LoadOptions options_;
    std::optional<DescribedModel> model_;
};

}  // namespace kerf::cli
