// SHA-256, and Git's id of a file, by which the hub names its small ones.
#pragma once

// OpenSSL 3 deprecates its plain digest functions for the EVP ones, which would link most of libcrypto and read its
// configuration. These link 45 KB, and use the CPU's SHA instructions all the same.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace kerf {

class Checksum {
public:
    static Checksum sha256();
    static Checksum git_blob(uint64_t size);  // of a file that will have `size` bytes
    static Checksum git_sha256_blob(uint64_t size);

    void update(std::string_view bytes);

    // In lower-case hexadecimal, of all bytes so far.
    std::string digest() const;

private:
    Checksum() = default;

    std::variant<SHA256_CTX, SHA_CTX> state_;
};

}  // namespace kerf
