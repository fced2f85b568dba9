#include "base/checksum.h"

#include <array>
#include <span>

#include "base/overloaded.h"
#include "base/text.h"

namespace kerf {

Checksum Checksum::sha256() {
    Checksum checksum;
    SHA256_Init(&checksum.state_.emplace<SHA256_CTX>());
    return checksum;
}

Checksum Checksum::git_blob(uint64_t size) {
    Checksum checksum;
    SHA1_Init(&checksum.state_.emplace<SHA_CTX>());
    checksum.update(text("blob {}", size) + '\0');
    return checksum;
}

Checksum Checksum::git_sha256_blob(uint64_t size) {
    Checksum checksum = sha256();
    checksum.update(text("blob {}", size) + '\0');
    return checksum;
}

void Checksum::update(std::string_view bytes) {
    std::visit(Overloaded{[&](SHA256_CTX& state) { SHA256_Update(&state, bytes.data(), bytes.size()); },
                          [&](SHA_CTX& state) { SHA1_Update(&state, bytes.data(), bytes.size()); }},
               state_);
}

std::string Checksum::digest() const {
    std::array<uint8_t, SHA256_DIGEST_LENGTH> bytes{};
    // Finishing spoils a state, so these take copies.
    std::visit(Overloaded{[&](SHA256_CTX state) { SHA256_Final(bytes.data(), &state); },
                          [&](SHA_CTX state) { SHA1_Final(bytes.data(), &state); }},
               state_);
    const size_t size = std::holds_alternative<SHA_CTX>(state_) ? SHA_DIGEST_LENGTH : SHA256_DIGEST_LENGTH;
    std::string digits;
    for (const uint8_t byte : std::span(bytes).first(size)) digits += text("{:02x}", byte);
    return digits;
}

}  // namespace kerf
