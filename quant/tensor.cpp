#include "quant/tensor.h"

#include <algorithm>

#include "base/error.h"

namespace kerf {

std::string shape_text(const TensorShape& shape) {
    std::vector<std::string> axes;
    axes.reserve(shape.size());
    for (const int64_t axis : shape) axes.push_back(std::to_string(axis));
    return text("[{}]", join(axes, ", "));
}

uint64_t checked_product(const TensorShape& shape, uint64_t unit, std::string_view what) {
    uint64_t product = unit;
    for (const int64_t axis : shape)
        if (axis < 0 || __builtin_mul_overflow(product, axis, &product))
            throw Error(Status::bad_file, "{} has the impossible shape {}", what, shape_text(shape));
    return product;
}

std::span<const uint8_t> StoredTensor::bytes(uint64_t begin, uint64_t count) const {
    KERF_ASSERT(begin <= size && count <= size - begin);
    return file->bytes().subspan(offset + begin, count);
}

void StoredTensor::release(std::span<const uint8_t> part) const {
    if (part.size() >= size_t{32} << 10) file->release(part);  // less is not worth a system call
}

StoredTensor StoredTensor::slice(int index, int count) const {
    if (count == 1) return *this;
    if (shape.empty() || shape[0] != count)
        throw Error(Status::bad_file, "tensor {} has shape {}, but the model has {} experts", name, shape_text(shape),
                    count);
    const uint64_t part = size / count;
    return {{name, dtype, TensorShape(shape.begin() + 1, shape.end()), offset + index * part, part}, file, has_data};
}

void StoredTensor::expect_dtype(std::initializer_list<std::string_view> allowed) const {
    if (std::find(allowed.begin(), allowed.end(), dtype) == allowed.end())
        throw Error(Status::bad_file, "tensor {} is stored as {}, but the model's config implies {}", name, dtype,
                    join(std::vector<std::string>(allowed.begin(), allowed.end()), " or "));
}

bool StoredTensor::has_shape(const TensorShape& expected) const {
    const auto squeezed = [](TensorShape axes) {
        std::erase(axes, 1);
        return axes;
    };
    return shape == expected || squeezed(shape) == squeezed(expected);
}

void StoredTensor::expect_shape(const TensorShape& expected) const {
    if (!has_shape(expected))
        throw Error(Status::bad_file, "tensor {} has shape {}, but the model's config implies {}", name,
                    shape_text(shape), shape_text(expected));
}

void TensorTable::add(TensorInfo info, std::shared_ptr<const MappedFile> file) {
    if (size() == kMaxTensors) throw Error(Status::unsupported, "{} has more than {} tensors", source_, kMaxTensors);
    const auto [entry, added] = entries_.try_emplace(info.name);
    if (!added) throw Error(Status::bad_file, "{} stores tensor {} twice", source_, info.name);
    entry->second.tensor = {std::move(info), std::move(file), has_data_};
}

const StoredTensor& TensorTable::at(const std::string& name) const {
    const auto entry = entries_.find(name);
    if (entry == entries_.end()) throw Error(Status::bad_file, "tensor {} is missing from {}", name, source_);
    return entry->second.tensor;
}

const StoredTensor& TensorTable::take(const std::string& name) {
    ignore(name);
    return at(name);
}

const StoredTensor& TensorTable::take(const std::string& name, std::initializer_list<std::string_view> dtypes,
                                      const TensorShape& shape) {
    const StoredTensor& tensor = take(name);
    tensor.expect_dtype(dtypes);
    tensor.expect_shape(shape);
    return tensor;
}

void TensorTable::ignore(const std::string& name) {
    if (const auto entry = entries_.find(name); entry != entries_.end()) entry->second.used = true;
}

std::vector<const StoredTensor*> TensorTable::all() const {
    std::vector<const StoredTensor*> tensors;
    tensors.reserve(size());
    for (const auto& [name, entry] : entries_) tensors.push_back(&entry.tensor);
    return tensors;
}

std::vector<const StoredTensor*> TensorTable::by_name() const {
    std::vector<const StoredTensor*> tensors = all();
    std::ranges::sort(tensors, {}, &StoredTensor::name);
    return tensors;
}

std::vector<std::string> TensorTable::unused() const {
    std::vector<std::string> names;
    for (const auto& [name, entry] : entries_)
        if (!entry.used) names.push_back(name);
    std::sort(names.begin(), names.end());
    return names;
}

}  // namespace kerf
