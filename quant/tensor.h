// Tensors as a container stores them, and the table in which a checkpoint's getters find and account for them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/os/files.h"

namespace kerf {

constexpr size_t kMaxTensors = 2'000'000;
constexpr size_t kMaxRank = 8;

using TensorShape = std::vector<int64_t>;  // outermost first

// "[32, 2880]"
std::string shape_text(const TensorShape& shape);

// The product of `shape` and `unit`. Throws, naming `what`, if an axis is negative or the product overflows.
uint64_t checked_product(const TensorShape& shape, uint64_t unit, std::string_view what);

// What a header says of a tensor.
struct TensorInfo {
    std::string name;
    std::string_view dtype;  // as its container names it ("BF16", "Q4_K"), in static storage
    TensorShape shape;
    uint64_t offset = 0, size = 0;  // in bytes, from the start of the file
};

// A tensor and the file that holds it. These methods are the only way to its data.
struct StoredTensor : TensorInfo {
    std::shared_ptr<const MappedFile> file;
    bool has_data = true;  // else it reads as zeros (Checkpoint::Contents)

    // Not aligned, even to the element size.
    std::span<const uint8_t> bytes(uint64_t begin, uint64_t count) const;
    std::span<const uint8_t> bytes() const { return bytes(0, size); }

    // Says that `part` has been copied.
    void release(std::span<const uint8_t> part) const;

    // Part `index` of `count` along the first axis, which must have that length: one expert's share.
    StoredTensor slice(int index, int count) const;

    // Each throws Status::bad_file, naming the tensor. Axes of length 1 are ignored in comparing shapes.
    void expect_dtype(std::initializer_list<std::string_view> allowed) const;
    void expect_shape(const TensorShape& expected) const;
    bool has_shape(const TensorShape& expected) const;
};

class TensorTable {
public:
    // `source` names the checkpoint in errors.
    explicit TensorTable(std::string source, bool has_data = true) : source_(std::move(source)), has_data_(has_data) {}

    // A file counts even if it holds no tensor, as the first part of a GGUF may not.
    void add_file(std::shared_ptr<const MappedFile> file) { files_.push_back(std::move(file)); }
    void add(TensorInfo info, std::shared_ptr<const MappedFile> file);

    const std::vector<std::shared_ptr<const MappedFile>>& files() const { return files_; }
    std::vector<const StoredTensor*> all() const;  // in no order
    std::vector<const StoredTensor*> by_name() const;

    bool has_data() const { return has_data_; }
    size_t size() const { return entries_.size(); }
    bool has(const std::string& name) const { return entries_.contains(name); }

    // Throws if there is no such tensor.
    const StoredTensor& at(const std::string& name) const;

    // These also count the tensor as used.
    const StoredTensor& take(const std::string& name);
    const StoredTensor& take(const std::string& name, std::initializer_list<std::string_view> dtypes,
                             const TensorShape& shape);
    void ignore(const std::string& name);  // it need not exist

    std::vector<std::string> unused() const;

private:
    struct Entry {
        StoredTensor tensor;
        bool used = false;
    };

    std::string source_;
    bool has_data_;
    std::vector<std::shared_ptr<const MappedFile>> files_;
    std::unordered_map<std::string, Entry> entries_;
};

}  // namespace kerf
