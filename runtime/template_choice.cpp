#include "runtime/template_choice.h"

#include "base/setting.h"

namespace kerf {

TemplateOrError choose_template(const Checkpoint& checkpoint, const std::filesystem::path& replacement,
                                const std::filesystem::path& adapter_folder) {
    try {
        if (!adapter_folder.empty() && replacement.empty())
            if (std::optional<ChatTemplate> own = ChatTemplate::from_folder(adapter_folder)) return *std::move(own);
        std::optional<ChatTemplate> found = checkpoint.container() == Checkpoint::Container::gguf
                                                ? ChatTemplate::from_gguf(checkpoint.config(), replacement)
                                                : ChatTemplate::from_folder(checkpoint.path(), replacement);
        if (found) return *std::move(found);
    } catch (const Error& error) {
        if (!replacement.empty()) throw;
        return error;
    }
    return Error(Status::unsupported, "{} has no chat template; {} completes text without one",
                 checkpoint.path().string(), setting(Setting::raw));
}

}  // namespace kerf
