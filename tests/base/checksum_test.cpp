#include "base/checksum.h"

#include <gtest/gtest.h>

namespace kerf {
namespace {

struct Digests {
    size_t size;
    const char *sha256, *git;
};

// From Python's hashlib, for bytes(i % 251 for i in range(size)). The sizes lie around those where padding changes.
constexpr Digests kKnown[] = {
    {0, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"},
    {3, "ae4b3280e56e2faf83f414a6e3dabe9d5fbe18976544c05fed121accb85b53fc", "8352675d67aed6625ece79af41c27fdb4ee2e867"},
    {55, "463eb28e72f82e0a96c0a4cc53690c571281131f672aa229e0d45ae59b598b59",
     "9525d86f397cdc2c5a3672bf546c184250c8a02d"},
    {56, "da2ae4d6b36748f2a318f23e7ab1dfdf45acdc9d049bd80e59de82a60895f562",
     "ce6d37c86555d38f5461afbe7f0b0f3373519a72"},
    {63, "29af2686fd53374a36b0846694cc342177e428d1647515f078784d69cdb9e488",
     "a10ecb02906a5b6546eb1d5564d39710f3c75599"},
    {64, "fdeab9acf3710362bd2658cdc9a29e8f9c757fcf9811603a8c447cd1d9151108",
     "96eb299ab61d459148b19b03f71386abcec74669"},
    {65, "4bfd2c8b6f1eec7a2afeb48b934ee4b2694182027e6d0fc075074f2fabb31781",
     "260cdc342c66143062d2b82ca53981b38e11101e"},
    {119, "da18797ed7c3a777f0847f429724a2d8cd5138e6ed2895c3fa1a6d39d18f7ec6",
     "67df9f475df2b7188731620c616cf0d720bea7b5"},
    {120, "f52b23db1fbb6ded89ef42a23ce0c8922c45f25c50b568a93bf1c075420bbb7c",
     "a25f33861947add5c0538d887432c082b0f6f04e"},
    {100003, "635e9a7d2f64ce04a46b1503cbe287b8721795f215f4b8cf24b256908acaab1a",
     "1c08239f6c0d05e87e78f7ad70aa35ce27cbe409"},
};

std::string digest_of(Checksum checksum, size_t size, size_t piece) {
    std::string bytes;
    for (size_t i = 0; i < size; ++i) bytes += static_cast<char>(i % 251);
    for (size_t at = 0; at < size; at += piece) checksum.update(bytes.substr(at, piece));
    return checksum.digest();
}

TEST(Checksum, MatchesHashlibHoweverTheBytesArrive) {
    for (const auto& [size, sha256, git] : kKnown) {
        for (const size_t piece : {1, 63, 64, 1000}) {
            EXPECT_EQ(digest_of(Checksum::sha256(), size, piece), sha256) << size << " by " << piece;
            EXPECT_EQ(digest_of(Checksum::git_blob(size), size, piece), git) << size << " by " << piece;
        }
    }
}

}  // namespace
}  // namespace kerf
