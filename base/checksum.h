// SHA-256, and Git's SHA-1 of a file, by which the hub names its small ones.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace kerf {

class Checksum {
public:
    static Checksum sha256(bool use_cpu_extensions = true);
    static Checksum git_blob(uint64_t size);  // of a file that will have `size` bytes

    void update(std::string_view bytes);

    // In lower-case hexadecimal, of all bytes so far.
    std::string digest() const;

private:
    using State = std::array<uint32_t, 8>;
    using Compress = void (*)(State& state, const char* blocks, size_t count);

    Checksum(Compress compress, const State& initial, int words)
        : compress_(compress), state_(initial), words_(words) {}

    Compress compress_;
    State state_;
    int words_;            // of the state that are in use
    std::string pending_;  // less than a block
    uint64_t size_ = 0;
};

}  // namespace kerf
