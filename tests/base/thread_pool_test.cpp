#include "base/thread_pool.h"

#include "tests/support/support.h"

namespace kerf::test {
namespace {

TEST(ThreadPool, RunsEachTaskOnceInJobAfterJob) {
    ThreadPool pool(5);
    for (int job = 0; job < 2000; ++job) {
        std::vector<int> runs(job % 23);
        pool.for_each(static_cast<int>(runs.size()),
                      [&](int index, int thread) { runs[index] += thread < pool.threads(); });
        ASSERT_EQ(runs, std::vector(runs.size(), 1));
    }
}

TEST(ThreadPool, RethrowsAFailureAndGoesOnWorking) {
    ThreadPool pool(3);
    const auto fail_at_seven = [](int index, int) {
        if (index == 7) throw Error(Status::io, "task {}", index);
    };
    EXPECT_TRUE(fails_with(Status::io, {"task 7"}, [&] { pool.for_each(100, fail_at_seven); }));
    std::atomic<int> sum = 0;
    pool.for_each(100, [&](int index, int) { sum += index; });
    EXPECT_EQ(sum, 4950);
}

}  // namespace
}  // namespace kerf::test
