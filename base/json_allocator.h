// RapidJSON's own allocator returns null when memory runs out, and its buffers then write through it.
#pragma once

#include <cstdlib>
#include <new>

namespace kerf {

struct ThrowingAllocator {
    static constexpr bool kNeedFree = true;

    static void* Malloc(size_t size) { return Realloc(nullptr, 0, size); }
    static void Free(void* block) { std::free(block); }

    static void* Realloc(void* block, size_t /*old_size*/, size_t size) {
        void* moved = std::realloc(block, size ? size : 1);
        if (!moved) throw std::bad_alloc();
        return moved;
    }
};

}  // namespace kerf
