#include "base/os/machine.h"

#include <numeric>

#include "base/text.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

// A made-up /sys/devices.
class Topology {
public:
    void add_cores(int count, int threads, int capacity = 0) {
        for (int core = 0; core < count; ++core) {
            const std::string siblings = text("{}-{}\n", cpus_, cpus_ + threads - 1);
            for (int thread = 0; thread < threads; ++thread, ++cpus_) {
                devices.write(text("system/cpu/cpu{}/topology/thread_siblings_list", cpus_), siblings);
                if (capacity) devices.write(text("system/cpu/cpu{}/cpu_capacity", cpus_), text("{}\n", capacity));
            }
        }
    }

    std::vector<int> preferred() const {
        std::vector<int> all(cpus_);
        std::iota(all.begin(), all.end(), 0);
        return preferred_cpus(all, devices.path());
    }

    TempFolder devices;

private:
    int cpus_ = 0;
};

TEST(PreferredCpus, AreOneOfEachCoreWithinTheMask) {
    Topology machine;
    machine.add_cores(3, 2);
    EXPECT_EQ(machine.preferred(), (std::vector{0, 2, 4}));
    EXPECT_EQ(preferred_cpus({1, 2, 3}, machine.devices.path()), (std::vector{1, 2}));
    EXPECT_EQ(preferred_cpus({0, 1}, TempFolder().path()), (std::vector{0, 1}));
}

TEST(PreferredCpus, LeaveOutIntelsEfficiencyCoresUnlessTheOthersAreFew) {
    Topology machine;
    machine.add_cores(4, 2);
    machine.add_cores(4, 1);
    machine.devices.write("cpu_atom/cpus", "8-10,11\n");
    EXPECT_EQ(machine.preferred(), (std::vector{0, 2, 4, 6}));
    EXPECT_EQ(preferred_cpus({0, 1, 2, 8, 11}, machine.devices.path()), (std::vector{0, 2, 8, 11}));
}

TEST(PreferredCpus, LeaveOutOnlyCoresOfMuchLessCapacity) {
    Topology machine;
    machine.add_cores(2, 1, 400);
    machine.add_cores(2, 1, 720);
    machine.add_cores(2, 1, 1024);
    EXPECT_EQ(machine.preferred(), (std::vector{2, 3, 4, 5}));
}

}  // namespace
}  // namespace kerf::test
