// SHA-1 and SHA-256, in the notation of FIPS 180-4.
#include "base/checksum.h"

#include <bit>

#include "base/numeric.h"
#include "base/text.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace kerf {
namespace {

using State = std::array<uint32_t, 8>;
using std::rotl, std::rotr;

constexpr size_t kBlock = 64;

// The first 32 bits after the point in the cube roots of the first 64 primes.
constexpr uint32_t kRoundConstants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static_assert(std::endian::native == std::endian::little);
uint32_t word_at(const char* block, int index) {
    return __builtin_bswap32(load_unaligned<uint32_t>(block + 4 * index));
}

uint32_t choose(uint32_t x, uint32_t y, uint32_t z) { return z ^ (x & (y ^ z)); }
uint32_t majority(uint32_t x, uint32_t y, uint32_t z) { return (x & y) | (z & (x | y)); }

void compress_sha1(State& state, const char* blocks, size_t count) {
    for (; count > 0; --count, blocks += kBlock) {
        uint32_t w[80];
        State v = state;  // a to e
#pragma GCC unroll 80
        for (int t = 0; t < 80; ++t) {
            w[t] = t < 16 ? word_at(blocks, t) : rotl(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 1);
            const uint32_t f = t < 20   ? choose(v[1], v[2], v[3]) + 0x5a827999
                               : t < 40 ? (v[1] ^ v[2] ^ v[3]) + 0x6ed9eba1
                               : t < 60 ? majority(v[1], v[2], v[3]) + 0x8f1bbcdc
                                        : (v[1] ^ v[2] ^ v[3]) + 0xca62c1d6;
            v = {rotl(v[0], 5) + f + v[4] + w[t], v[0], rotl(v[1], 30), v[2], v[3]};
        }
        for (int i = 0; i < 5; ++i) state[i] += v[i];
    }
}

void compress_sha256(State& state, const char* blocks, size_t count) {
    const auto sigma = [](uint32_t x, int i, int j, int shift) { return rotr(x, i) ^ rotr(x, j) ^ x >> shift; };
    const auto sum = [](uint32_t x, int i, int j, int k) { return rotr(x, i) ^ rotr(x, j) ^ rotr(x, k); };
    for (; count > 0; --count, blocks += kBlock) {
        uint32_t w[64];
        State v = state;  // a to h
#pragma GCC unroll 64
        for (int t = 0; t < 64; ++t) {
            w[t] = t < 16 ? word_at(blocks, t)
                          : sigma(w[t - 2], 17, 19, 10) + w[t - 7] + sigma(w[t - 15], 7, 18, 3) + w[t - 16];
            const uint32_t t1 = v[7] + sum(v[4], 6, 11, 25) + choose(v[4], v[5], v[6]) + kRoundConstants[t] + w[t];
            const uint32_t t2 = sum(v[0], 2, 13, 22) + majority(v[0], v[1], v[2]);
            v = {t1 + t2, v[0], v[1], v[2], v[3] + t1, v[4], v[5], v[6]};
        }
        for (int i = 0; i < 8; ++i) state[i] += v[i];
    }
}

#ifdef __x86_64__
bool has_sha_extensions() {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & bit_SHA);
}

// Several times faster than the plain code, which would hold back a fast network.
__attribute__((target("sha,sse4.1"))) void compress_sha256_x86(State& state, const char* blocks, size_t count) {
    const __m128i big_endian = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    __m128i abef = _mm_set_epi32(state[0], state[1], state[4], state[5]);
    __m128i cdgh = _mm_set_epi32(state[2], state[3], state[6], state[7]);
    for (; count > 0; --count, blocks += kBlock) {
        const __m128i abef_before = abef, cdgh_before = cdgh;
        __m128i w[16];  // four words each
#pragma GCC unroll 16
        for (int i = 0; i < 16; ++i) {
            if (i < 4) {
                w[i] = _mm_shuffle_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(blocks) + i), big_endian);
            } else {
                const __m128i seven_back = _mm_alignr_epi8(w[i - 1], w[i - 2], 4);
                w[i] =
                    _mm_sha256msg2_epu32(_mm_add_epi32(_mm_sha256msg1_epu32(w[i - 4], w[i - 3]), seven_back), w[i - 1]);
            }
            // Each instruction makes two rounds, after which the old a, b, e, f are the new c, d, g, h.
            const __m128i input =
                _mm_add_epi32(w[i], _mm_loadu_si128(reinterpret_cast<const __m128i*>(kRoundConstants) + i));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, input);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_unpackhi_epi64(input, input));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    const auto feba = load_unaligned<std::array<uint32_t, 4>>(&abef),
               hgdc = load_unaligned<std::array<uint32_t, 4>>(&cdgh);
    state = {feba[3], feba[2], hgdc[3], hgdc[2], feba[1], feba[0], hgdc[1], hgdc[0]};
}
#endif

}  // namespace

Checksum Checksum::sha256([[maybe_unused]] bool use_cpu_extensions) {
    Compress compress = compress_sha256;
#ifdef __x86_64__
    if (use_cpu_extensions && has_sha_extensions()) compress = compress_sha256_x86;
#endif
    return {
        compress, {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}, 8};
}

Checksum Checksum::git_blob(uint64_t size) {
    Checksum checksum(compress_sha1, {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}, 5);
    checksum.update(text("blob {}", size) + '\0');
    return checksum;
}

void Checksum::update(std::string_view bytes) {
    size_ += bytes.size();
    if (!pending_.empty()) {
        const std::string_view filling = bytes.substr(0, kBlock - pending_.size());
        pending_ += filling;
        if (pending_.size() < kBlock) return;
        compress_(state_, pending_.data(), 1);
        bytes.remove_prefix(filling.size());
    }
    compress_(state_, bytes.data(), bytes.size() / kBlock);
    pending_ = bytes.substr(bytes.size() / kBlock * kBlock);
}

std::string Checksum::digest() const {
    std::string tail = pending_ + '\x80';
    tail.resize(round_up(tail.size() + 8, kBlock) - 8);
    for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(size_ * 8 >> shift);
    State state = state_;
    compress_(state, tail.data(), tail.size() / kBlock);

    std::string hex;
    for (int i = 0; i < words_; ++i) hex += text("{:08x}", state[i]);
    return hex;
}

}  // namespace kerf
