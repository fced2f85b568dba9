#include "runtime/images/stb.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "base/error.h"

namespace kerf {
namespace {

struct Malformed {};

// All that one decoding allocates. It is zeroed, and is freed also if the decoder is left by an exception.
class Arena {
public:
    explicit Arena(size_t budget) : left_(budget) { current = this; }
    Arena(const Arena&) = delete;
    Arena& operator=(const Arena&) = delete;
    ~Arena() { current = nullptr; }

    void* allocate(size_t size) {
        if (size > left_) throw Malformed();
        std::vector<uint8_t> block(std::max<size_t>(size, 1));
        uint8_t* address = block.data();
        blocks_[address] = std::move(block);
        left_ -= size;
        return address;
    }

    void* resize(void* old, size_t size) {
        auto* address = static_cast<uint8_t*>(allocate(size));
        if (old) std::copy_n(blocks_.at(old).begin(), std::min(blocks_.at(old).size(), size), address);
        release(old);
        return address;
    }

    void release(void* address) {
        if (const auto block = blocks_.extract(address)) left_ += block.mapped().size();
    }

    static inline thread_local Arena* current = nullptr;

private:
    size_t left_;
    std::unordered_map<void*, std::vector<uint8_t>> blocks_;
};

// stb copies no bytes to a null pointer if a PNG's first IDAT chunk is empty, which memcpy does not allow.
void copy_any_bytes(void* to, const void* from, size_t size) {
    if (size > 0) std::memcpy(to, from, size);
}

}  // namespace
}  // namespace kerf

#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_ONLY_GIF
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) ((condition) ? static_cast<void>(0) : throw kerf::Malformed())
#define STBI_MALLOC(size) kerf::Arena::current->allocate(size)
#define STBI_REALLOC(address, size) kerf::Arena::current->resize(address, size)
#define STBI_FREE(address) kerf::Arena::current->release(address)
#define memcpy kerf::copy_any_bytes  // NOLINT(readability-identifier-naming)
#include <stb_image.h>
#undef memcpy

namespace kerf {

void decode_with_stb(std::string_view file, std::string_view name, int64_t expected_pixels, const RgbaSink& use) {
    // An interlaced PNG of 16 bits needs most: its 8 bytes a pixel exist in several copies, and so does the file.
    const Arena arena(48 * expected_pixels + 4 * file.size() + (4 << 20));
    int width = 0, height = 0, channels = 0;
    const uint8_t* rgba = nullptr;
    try {
        rgba = stbi_load_from_memory(reinterpret_cast<const uint8_t*>(file.data()), static_cast<int>(file.size()),
                                     &width, &height, &channels, 4);
    } catch (const Malformed&) {
        throw Error(Status::bad_file, "{} is damaged", name);
    }
    if (const char* reason = stbi_failure_reason(); !rgba)
        throw Error(Status::bad_file, "{} is damaged, or a rare variant of its format ({:.40})", name,
                    reason ? reason : "no reason given");
    use(rgba, width, height);
}

}  // namespace kerf
