// Finding a model's files on disk, and saying what is the matter when they are not all there.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/os/files.h"

namespace kerf {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kAdapterFile = "adapter_config.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";

// The error for a file of `size` bytes whose header promises `needed`.
Error truncated_file(std::string_view source, uint64_t size, uint64_t needed);

// Whether `path` is a regular file, or a link to one.
bool is_file(const std::filesystem::path& path);

// Maps a file that a model needs. Refuses what often stands in its place: an unfinished download, a broken link, a
// Git LFS pointer, a web page.
std::shared_ptr<const MappedFile> open_model_file(const std::filesystem::path& path);

// Throws if `file` is a link, or lies behind one, that leads out of `folder`, unless to a Hugging Face cache's blob. A
// stranger's repository could otherwise make a template, and so a reply, of any file that the user can read.
void require_inside(const std::filesystem::path& folder, const std::filesystem::path& file);

// `open_model_file` for a text file, and for one that holds a JSON object. Each must lie inside the folder that names
// it.
std::string read_model_text(const std::filesystem::path& path, size_t limit = kMaxTextFileBytes);
Json read_model_json(const std::filesystem::path& path);

// The distinct files that a model.safetensors.index.json names, sorted. None of them leads outside its folder.
std::vector<std::string> shards_of_index(const Json& index, std::string_view source);

// The safetensors files that make up the model in a folder or repository whose top level has `names`. None if they
// hold no whole model.
std::vector<std::string> choose_shards(const std::vector<std::string>& names,
                                       const std::function<std::vector<std::string>()>& read_index);

// The weights of the adapter that transformers would apply to the model there, or null if it has none.
const char* find_adapter(const std::function<bool(const char* name)>& has);

// The shards chosen in `folder`, or an error that says what is missing. An adapter there is refused, not passed over.
std::vector<std::string> find_shards(const std::filesystem::path& folder);

// The files of the model that the user means by `named`, a .json or .safetensors file in `folder`. Throws if running
// them would leave `named` unused.
std::vector<std::string> find_shards(const std::filesystem::path& folder, const std::string& named);

}  // namespace kerf
