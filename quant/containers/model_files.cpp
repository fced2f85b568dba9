#include "quant/containers/model_files.h"

#include <algorithm>
#include <set>

#include "base/setting.h"
#include "quant/containers/adapter_error.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// What browsers and download tools append to a file's name until it is whole.
const std::vector<std::string> kUnfinishedSuffixes = {".incomplete", ".part", ".partial", ".crdownload", ".aria2"};

// The names in `folder` that end in one of `suffixes`, sorted.
std::vector<std::string> names_ending(const fs::path& folder, const std::vector<std::string>& suffixes) {
    std::error_code error;
    std::vector<std::string> names = names_in(folder, error);
    if (error) throw Error(Status::io, "cannot list {}: {}", folder.string(), error.message());
    std::erase_if(names, [&](const std::string& name) {
        return name.starts_with('.') || std::ranges::none_of(suffixes, [&](auto& end) { return name.ends_with(end); });
    });
    return names;
}

Error unfinished_download(const fs::path& partial) {
    return {Status::not_found, "{} is an unfinished download; let it finish, or start it again", partial.string()};
}

Error no_weights(const fs::path& folder) {
    const std::string where = folder.string();
    if (const auto partial = names_ending(folder, kUnfinishedSuffixes); !partial.empty())
        return unfinished_download(folder / partial[0]);
    if (const auto gguf = names_ending(folder, {".gguf"}); !gguf.empty())
        return {Status::invalid_argument, "{} holds GGUF files; name the one to run, such as {}", where,
                (folder / gguf[0]).string()};
    if (const auto pickled = names_ending(folder, {".bin", ".pt", ".pth"}); !pickled.empty())
        return {Status::unsupported,
                "{} has its weights only as PyTorch pickles ({}), which kerf does not read; use a safetensors or GGUF "
                "release, or save the model again with transformers",
                where, pickled[0]};
    if (is_file(folder / "config.json"))
        return {Status::not_found, "{} has a config.json but no .safetensors files; download the weights too", where};
    return {Status::not_found,
            "{} holds no model; name a folder with config.json and .safetensors files, or a .gguf file", where};
}

IsAnAdapter adapter_without_base(const fs::path& folder) {
    const Json base =
        is_file(folder / kAdapterFile) ? read_model_json(folder / kAdapterFile)["base_model_name_or_path"] : Json();
    return IsAnAdapter(Error(Status::unsupported, "{} is an adapter{}, not a whole model", folder.string(),
                             base.is_string() ? " for " + base.string("") : ""));
}

bool is_adapter_name(std::string_view name) { return name == kAdapterFile || name.starts_with("adapter_model."); }

bool is_shard_name(std::string_view name) { return name.find("-of-") != name.npos; }

std::vector<std::string> listed_shards(const fs::path& index) {
    return shards_of_index(read_model_json(index), index.string());
}

std::vector<std::string> own_shards(const fs::path& folder) {
    return choose_shards(names_ending(folder, {".safetensors", ".json"}),
                         [&] { return listed_shards(folder / kIndexFile); });
}

Error no_index(const fs::path& folder, const std::string& shard) {
    return {Status::not_found, "{} has {} but no {} to list the shards; download the rest of the model",
            folder.string(), shard, kIndexFile};
}

// In the cache, a snapshot's files link to "REPOSITORY/blobs/DIGEST". A name that is a digest counts wherever it lies,
// since users move the blobs to other disks, and nobody can guess such a name for a file whose content they lack.
bool is_cached_blob(const fs::path& folder, const fs::path& target) {
    constexpr size_t kShortestDigest = 40;
    const std::string name = target.filename().string();
    if (name.size() >= kShortestDigest && name.find_first_not_of("0123456789abcdef") == name.npos) return true;
    const fs::path snapshots = folder.parent_path();
    return snapshots.filename() == "snapshots" && target.parent_path() == snapshots.parent_path() / "blobs";
}

}  // namespace

Error truncated_file(std::string_view source, uint64_t size, uint64_t needed) {
    return {Status::bad_file, "{} is truncated: it has {} bytes of at least {}; finish the download, or start it again",
            source, size, needed};
}

bool is_file(const fs::path& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored);
}

std::shared_ptr<const MappedFile> open_model_file(const fs::path& path) {
    const std::string name = path.string();
    // aria2 writes the file at its full size at once, so the marker counts even beside a file that looks whole.
    if (is_file(name + ".aria2")) throw unfinished_download(path);
    if (!is_file(path)) {
        for (const std::string& suffix : kUnfinishedSuffixes)
            if (is_file(name + suffix)) throw unfinished_download(name + suffix);
        std::error_code ignored;
        if (fs::exists(path, ignored)) throw Error(Status::bad_file, "{} is not a regular file", name);
        if (fs::is_symlink(path, ignored))
            throw Error(Status::not_found, "{} is a broken link; download the model again, or copy it with `cp -rL`",
                        name);
        throw Error(Status::not_found, "{} is missing; download the rest of the model", name);
    }
    auto file = std::make_shared<const MappedFile>(path);
    const std::string_view content = as_text(file->bytes());
    if (content.starts_with("version https://git-lfs"))
        throw Error(Status::bad_file, "{} is a Git LFS pointer, not the file itself; run `git lfs pull` there", name);
    if (content.starts_with("<!doctype") || content.starts_with("<!DOCTYPE") || content.starts_with("<html>"))
        throw Error(Status::bad_file, "{} is a web page, not the file itself; download it with `kerf pull`", name);
    return file;
}

void require_inside(const fs::path& folder, const fs::path& file) {
    std::error_code error;
    const fs::path target = fs::canonical(file, error);
    if (error) return;  // then it cannot be read either, and that error says more
    const fs::path home = fs::canonical(folder, error);
    if (!error && (std::ranges::mismatch(home, target).in1 == home.end() || is_cached_blob(home, target))) return;
    throw Error(Status::bad_file,
                "{} links to {}, outside the model's folder; if that file is the model's own, copy it into the folder",
                file.string(), target.string());
}

std::string read_model_text(const fs::path& path, size_t limit) {
    require_inside(path.has_parent_path() ? path.parent_path() : ".", path);
    open_model_file(path);  // for its refusals
    return read_text_file(path, limit);
}

Json read_model_json(const fs::path& path) {
    Json document = Json::parse(read_model_text(path), path.string());
    document.object(path.string());
    return document;
}

std::vector<std::string> shards_of_index(const Json& index, std::string_view source) {
    const std::string what = text("{}: weight_map", source), entry = text("each file in {}", what);
    std::set<std::string> shards;
    for (const auto& member : index["weight_map"].object(what)) shards.insert(member.second.string(entry));
    if (shards.empty()) throw Error(Status::bad_file, "{} is empty", what);
    for (const std::string& shard : shards) {
        const std::vector<std::string> parts = split(shard, '/');
        if (shard.empty() || shard[0] == '/' || shard.find('\0') != std::string::npos ||
            std::ranges::find(parts, "..") != parts.end())
            throw Error(Status::bad_file, "{} names the file \"{}\", which is outside the model's folder", source,
                        shard);
    }
    return {shards.begin(), shards.end()};
}

std::vector<std::string> choose_shards(const std::vector<std::string>& names,
                                       const std::function<std::vector<std::string>()>& read_index) {
    const auto has = [&](std::string_view name) { return std::ranges::find(names, name) != names.end(); };
    if (has(kIndexFile)) {
        std::vector<std::string> shards = read_index();
        // Quantizers that write one file often copy the original's index along with its other small files.
        if (!has(kSingleFile) || std::ranges::binary_search(shards, std::string(kSingleFile))) return shards;
    }
    if (has(kSingleFile)) return {kSingleFile};
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found), [](auto& name) { return name.ends_with(".safetensors"); });
    if (has(kAdapterFile) || found.size() != 1 || is_shard_name(found[0])) return {};
    return found;
}

const char* find_adapter(const std::function<bool(const char*)>& has) {
    for (const char* weights : {kAdapterWeights, "adapter_model.bin"})
        if (has(kAdapterFile) && has(weights)) return weights;
    return nullptr;
}

std::vector<std::string> find_shards(const fs::path& folder) {
    std::vector<std::string> shards = own_shards(folder);
    if (shards.empty()) {
        if (is_file(folder / kAdapterFile)) throw adapter_without_base(folder);
        const std::vector<std::string> found = names_ending(folder, {".safetensors"});
        if (found.empty()) throw no_weights(folder);
        if (is_shard_name(found[0]) || found.size() == 1) throw no_index(folder, found[0]);
        throw Error(Status::invalid_argument, "{} has several .safetensors files and no {}; name the one to run: {}",
                    folder.string(), kIndexFile, join(found, ", "));
    }
    if (const char* adapter = find_adapter([&](const char* name) { return is_file(folder / name); }))
        throw Error(Status::unsupported,
                    "{} is an adapter, which the weights beside it may have been merged with already; name {} to run "
                    "them, and add {} to apply it",
                    (folder / adapter).string(), (folder / shards[0]).string(),
                    setting(Setting::lora, folder.string()));
    return shards;
}

std::vector<std::string> find_shards(const fs::path& folder, const std::string& named) {
    if (named == "config.json") return find_shards(folder);
    if (is_adapter_name(named)) throw adapter_without_base(folder);
    if (named.ends_with(".index.json")) return listed_shards(folder / named);
    if (named.ends_with(".json"))
        throw Error(Status::invalid_argument,
                    "kerf would not use {}: a model's config is the config.json in its folder; name that folder",
                    (folder / named).string());
    if (std::vector<std::string> own = own_shards(folder); std::ranges::count(own, named)) return own;
    if (!is_shard_name(named)) return {named};
    for (const std::string& index : names_ending(folder, {".index.json"}))
        if (std::vector<std::string> listed = listed_shards(folder / index); std::ranges::count(listed, named))
            return listed;
    throw no_index(folder, named);
}

}  // namespace kerf
