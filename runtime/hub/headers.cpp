// The headers are written to files of the real size that are otherwise holes, so the usual readers check them as usual.
#include "runtime/hub/headers.h"

#include <ftw.h>

#include <cstdio>
#include <random>

#include "base/os/disk.h"
#include "quant/containers/gguf.h"
#include "quant/containers/model_files.h"
#include "quant/containers/safetensors.h"
#include "runtime/hub/download.h"
#include "runtime/hub/selection.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
public:
    TemporaryFolder() {
        std::error_code error;
        std::random_device random;
        path_ = fs::temp_directory_path(error) / text("kerf-headers-{:08x}{:08x}", random(), random());
        if (error || !fs::create_directory(path_, error))
            throw Error(Status::io, "cannot make a temporary folder for the headers: {}; set TMPDIR", error.message());
        fs::permissions(path_, fs::perms::owner_all, error);
    }
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder() {  // without fs::remove_all, which throws when memory is short
        constexpr int kOpenFolders = 8;
        const auto remove = [](const char* path, const struct stat*, int, FTW*) { return std::remove(path); };
        ::nftw(path_.c_str(), remove, kOpenFolders, FTW_DEPTH | FTW_PHYS);
    }

    const fs::path& path() const { return path_; }

private:
    fs::path path_;
};

// How much of a file holds its header, as far as its `start` tells. A GGUF does not say, so that is a guess.
uint64_t header_bytes(const std::string& path, const std::string& start, uint64_t size) {
    const std::span bytes(reinterpret_cast<const uint8_t*>(start.data()), start.size());
    if (!path.ends_with(".gguf")) return safetensors_header_size(bytes, size, path);
    return parse_gguf_header(bytes, size, path) ? start.size() : 2 * start.size();
}

std::string fetch_header(HubClient& hub, const Revision& revision, const std::string& path) {
    constexpr uint64_t kFirstRequest = 128 << 10;
    const uint64_t size = revision.files.at(path).size;
    std::string start;
    for (uint64_t wanted = kFirstRequest; start.size() < std::min(wanted, size);
         wanted = header_bytes(path, start, size))
        hub.read(
            revision, path, start.size(), [&](std::string_view bytes) { start += bytes; }, [] {}, wanted);
    return start;
}

// Those of the small files that tell what a model is and can do. The tokenizer does not, and may have 30 MB.
bool describes_model(const std::string& path) {
    return path.ends_with("config.json") || path == "modules.json" || path == "special_tokens_map.json" ||
           path.find("chat_template") != path.npos;
}

void write_hollow(const fs::path& path, const std::string& start, uint64_t size) {
    OpenFile(path).append(start);
    std::error_code error;
    fs::resize_file(path, size, error);
    if (error)
        throw Error(Status::io, "cannot write {}: {}; set TMPDIR to another disk", path.string(), error.message());
}

}  // namespace

std::shared_ptr<const void> with_headers(const ModelName& name, const HubSettings& settings, const FileOpener& open) {
    HubClient hub(settings, name.repository);
    const Revision revision = hub.revision(name.revision);
    std::shared_ptr<const TemporaryFolder> folder = std::make_shared<TemporaryFolder>();
    const RepositoryCache cache(folder->path(), name.repository);
    const auto obtain = [&](const std::string& path) {
        Downloader{hub, cache, revision, settings}.fetch({path}, {});
        return cache.snapshot_file(revision, path);
    };
    const Selection selection =
        select_files(name, revision, [&](const std::string& path) { return read_model_json(obtain(path)); });
    for (const std::string& path : selection.all()) {
        if (describes_model(path)) {
            obtain(path);
        } else if (path.ends_with(".safetensors") || path.ends_with(".gguf")) {
            const fs::path file = cache.snapshot_file(revision, path);
            write_hollow(file, fetch_header(hub, revision, path), revision.files.at(path).size);
        }
    }
    open(selection.gguf.empty() ? cache.snapshot(revision.commit) : cache.snapshot_file(revision, selection.gguf),
         Checkpoint::Contents::headers);
    return folder;
}

}  // namespace kerf
