#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/loading.h"

namespace kerf::cli {
namespace {

// Version 1.0 of NumPy's format, for little-endian f32.
std::string npy_header(size_t rows, int cols) {
    std::string description = text("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, cols);
    description.resize(117, ' ');  // the data then starts at byte 128
    description += '\n';
    return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(description.size()) + '\0' + description;
}

// A regular file is written beside its target and renamed when whole, so a failure leaves an earlier one as it was.
class OutputFile {
public:
    explicit OutputFile(const std::filesystem::path& target) : target_(target), written_(target) {
        const auto status = std::filesystem::symlink_status(target);
        if (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status)) written_ += ".partial";
        out_.open(written_, std::ios::binary);
        check();
    }
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile() {
        std::error_code ignored;
        if (written_ != target_) std::filesystem::remove(written_, ignored);
    }

    void write(const void* data, size_t size) {
        out_.write(static_cast<const char*>(data), static_cast<std::streamsize>(size));
        check();
    }

    void finish() {
        out_.close();
        check();
        if (written_ != target_) std::filesystem::rename(written_, target_);
    }

private:
    void check() const {
        if (!out_)
            throw Error(Status::io, "cannot write {}: {}", target_.string(), std::generic_category().message(errno));
    }

    std::filesystem::path target_, written_;
    std::ofstream out_;
};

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
                 integer_into(loader.options().chunk, 1));
    flags.repeatable("--image", "FILE", "The image for the next placeholder among the tokens; repeatable", image_files);
    loader.add_options(flags);
    flags.parse();
    loader.options().all_logits = true;
    const std::vector<std::string> images = loader.expect_images(image_files);
    if (loader.options().context == 0) {
        const size_t longest = tokens.size() + images.size() * loader.options().image_tokens;
        const size_t limit = std::max<size_t>(tokens.size(), loader.model().info().max_context);
        loader.options().context = static_cast<int>(std::min(longest, limit));
    }

    OutputFile out(path);
    Engine engine = loader.load();
    const Prompt prompt = engine.images().place(tokens, images);
    const std::string header = npy_header(prompt.tokens.size(), engine.vocabulary());
    out.write(header.data(), header.size());
    score(
        engine, prompt.tokens, [&](int, std::span<const float> rows) { out.write(rows.data(), rows.size_bytes()); },
        prompt.images);
    out.finish();
}

}  // namespace kerf::cli
