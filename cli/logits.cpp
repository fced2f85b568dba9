#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "base/os/disk.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "runtime/engine/drafters/built_in.h"

namespace kerf::cli {
namespace {

// Version 1.0 of NumPy's format, for little-endian f32.
std::string npy_header(size_t rows, int cols) {
    std::string description = text("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, cols);
    description.resize(117, ' ');  // the data then starts at byte 128
    description += '\n';
    return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(description.size()) + '\0' + description;
}

using Sink = std::function<void(std::string_view bytes)>;

// A regular file is replaced only once the new one is whole. A pipe or a link is written through.
void write_output(const std::filesystem::path& target, const std::function<void(const Sink&)>& produce) {
    const auto failure = [&](std::error_code reason) {
        return Error(Status::io, "cannot write {}: {}", target.string(), reason.message());
    };
    const std::filesystem::path path = std::filesystem::absolute(target);
    const auto status = std::filesystem::symlink_status(path);
    if (std::filesystem::is_regular_file(status) ||
        (!std::filesystem::exists(status) && std::filesystem::is_directory(path.parent_path()))) {
        try {
            return replace_file(path, Readers::anyone,
                                [&](OpenFile& file) { produce([&](std::string_view bytes) { file.append(bytes); }); });
        } catch (const DiskError& error) {
            throw failure(error.reason);
        }
    }
    std::ofstream out(path, std::ios::binary);
    const Sink write = [&](std::string_view bytes) {
        if (!out.write(bytes.data(), std::ssize(bytes)).flush()) throw failure({errno, std::generic_category()});
    };
    write("");  // a file that cannot be opened is reported before the model loads
    produce(write);
}

}  // namespace

void logits(Flags& flags) {
    Loader loader(flags);
    std::vector<int> tokens;
    std::string path;
    std::vector<std::string> image_files;
    flags.option("--tokens", "1,2,3", "The token ids", integers_into(tokens, 0), true);
    flags.option("-o,--output", "FILE", "Where to write f32 [tokens, vocabulary], in NumPy's format", text_into(path),
                 true);
    flags.option("--chunk", "N", "Feed N tokens a step; 1 takes the decode kernels",
                 integer_into(loader.options().plan.chunk, 1));
    flags.repeatable("--image", "FILE", "The image for the next placeholder among the tokens; repeatable", image_files);
    loader.options().set_draft("off");
    loader.add_options(flags);
    flags.parse();
    const bool of_head = loader.options().drafter.empty()
                             ? loader.options().plan.draft.head && !loader.options().plan.draft.optional
                             : loader.model().has_named_mtp_head();
    if (of_head && !image_files.empty()) throw UsageError("--draft mtp does not go with --image");
    loader.options().plan.all_logits = !of_head;
    loader.options().engine = {.snapshot_memory = 0, .interruptible = false};
    const std::vector<ImageFile> images = loader.expect_images(image_files);
    if (loader.options().plan.context == 0) {
        const size_t longest = tokens.size() + images.size() * loader.options().plan.image_tokens;
        const size_t limit = std::max<size_t>(tokens.size(), loader.model().info().max_context);
        loader.options().plan.context = static_cast<int>(std::min(longest, limit));
    }

    write_output(path, [&](const Sink& write) {
        const std::unique_ptr<LoadedModel> model = loader.load();
        Engine& engine = model->engine();
        Prompt prompt = engine.images().place(tokens, images);
        write(npy_header(prompt.tokens.size() - of_head, engine.vocabulary()));
        const auto write_rows = [&](std::span<const float> rows) {
            write({reinterpret_cast<const char*>(rows.data()), rows.size_bytes()});
        };
        if (!of_head) return score(engine, std::move(prompt), [&](int, auto rows) { write_rows(rows); });
        const Scheduler::Pause paused = engine.pause();
        score_with_head(paused.stepper(), paused.cache(), prompt.tokens, write_rows);
    });
}

}  // namespace kerf::cli
