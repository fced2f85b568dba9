#include "base/lru_cache.h"

#include <gtest/gtest.h>

namespace kerf {
namespace {

TEST(LruCache, DropsTheLeastRecentlyUsedToStayWithinItsBudget) {
    LruCache<int> cache(10'000);
    const auto insert = [&](const char* key, size_t bytes) { cache.insert(key, std::make_shared<int>(key[0]), bytes); };
    for (const char* key : {"a", "b", "c"}) insert(key, 3000);
    EXPECT_EQ(*cache.find("a"), 'a');
    insert("d", 3000);
    insert("too large", 10'000);
    for (const char* key : {"a", "c", "d"}) EXPECT_NE(cache.find(key), nullptr) << key;
    for (const char* key : {"b", "too large"}) EXPECT_EQ(cache.find(key), nullptr) << key;
}

}  // namespace
}  // namespace kerf
