#include "quant/containers/gguf_name.h"

#include <gtest/gtest.h>

namespace kerf {
namespace {

using Paths = std::vector<std::string>;

TEST(GgufName, AnyPartNamesThemAll) {
    const GgufName name("Q8/m-00002-of-00002.gguf");
    EXPECT_EQ(name.part(), 2);
    EXPECT_EQ(name.all_parts(), (Paths{"Q8/m-00001-of-00002.gguf", "Q8/m-00002-of-00002.gguf"}));
}

TEST(GgufName, OtherNamesStandAlone) {
    for (const char* path : {"m.gguf", "model-file-1-of-2.gguf", "m-00001-of-00000.gguf", "m-00001-of-00002.gguf.bak",
                             "m-00001-of-00002/m.gguf"}) {
        EXPECT_FALSE(GgufName(path).is_split()) << path;
        EXPECT_EQ(GgufName(path).all_parts(), Paths{path});
    }
}

}  // namespace
}  // namespace kerf
