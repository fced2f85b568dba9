// Programs written for a release must go on working. The tests of the installed library build and run the examples, so
// it is enough that those stay as they were released.
#include "base/checksum.h"
#include "base/os/files.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

// To change an example, first keep its released text under tests/data, and build and run that too.
TEST(ReleasedExamples, AreThoseOfTheFirstRelease) {
    for (const auto& [path, released] :
         {std::pair{"examples/minimal.c", "dbeaa545a7205e0cf0f805966c4d072177a3f9f02df70e2f8b792cdb4819f3af"},
          std::pair{"examples/tools.c", "12a292336d7331f779b7be85e5184794b8c5dbb5ff99da46b50b9b4be216eac1"}}) {
        Checksum checksum = Checksum::sha256();
        checksum.update(read_file(path));
        EXPECT_EQ(checksum.digest(), released) << path;
    }
}

}  // namespace
}  // namespace kerf::test
