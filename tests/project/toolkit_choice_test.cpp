// Which CUDA toolkit the build takes. Scripts stand in for nvcc, g++ and nvidia-smi.
#include "base/text.h"
#include "tests/support/mentions.h"
#include "tests/support/process.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

class ToolkitChoice : public testing::Test {
protected:
    // It knows cards up to `newest_card`, and works with the host compilers whose paths match `hosts`.
    std::string nvcc(const std::string& release, int newest_card, const std::string& hosts = "*") const {
        return script("nvcc-" + release, text(R"(case $1 in
--version) echo 'Cuda compilation tools, release {0}, V{0}.1' ;;
--list-gpu-arch) for card in 80 86 89 90 120; do [ $card -gt {1} ] || echo compute_$card; done ;;
*) case $2 in {2}) for last; do :; done; touch $last ;; *) echo 'host_config.h: error: unsupported GNU version' >&2; exit 1 ;; esac ;;
esac)",
                                              release, newest_card, hosts));
    }

    // What the build prints.
    std::string choose(const std::vector<std::string>& toolkits, const std::string& card, const std::string& driver,
                       const std::string& setting = "KERF_CUDA_ARCH=") const {
        const std::string smi =
            script("nvidia-smi", text("[ $# = 0 ] && echo 'CUDA Version: {}' || echo {}", driver, card));
        const Outcome outcome =
            run({{KERF_CMAKE, "-DKERF_NVCC_CANDIDATES=" + join(toolkits, ";"),
                  text("-DKERF_HOST_CANDIDATES={};absent;{}", script("g++", "echo 15"), script("g++-12", "echo 12")),
                  "-DKERF_NVIDIA_SMI=" + smi, "-DKERF_TRIAL_FOLDER=" + folder_.path().string(), "-D" + setting, "-P",
                  "cmake/choose_nvcc.cmake"},
                 {{"PATH", "/usr/bin:/bin"}}});
        EXPECT_EQ(outcome.status, 0) << outcome;
        return outcome.err;
    }

private:
    std::string script(const std::string& name, const std::string& body) const {
        const std::filesystem::path path = folder_.write(name, "#!/bin/sh\n" + body + "\n");
        std::filesystem::permissions(path, std::filesystem::perms::owner_all);
        return path;
    }

    TempFolder folder_;
};

TEST_F(ToolkitChoice, IsTheFirstThatKnowsTheCard) {
    const std::vector<std::string> both = {nvcc("12.0", 90), nvcc("13.0", 120)};
    EXPECT_TRUE(mentions(choose(both, "12.0", "13.0"), {"building for 120-real with CUDA 13.0"}));
    EXPECT_TRUE(mentions(choose(both, "8.6", "13.0"), {"building for 86-real with CUDA 12.0"}));
}

TEST_F(ToolkitChoice, ForAPackageKnowsAllOfItsCards) {
    EXPECT_TRUE(mentions(choose({nvcc("12.0", 90), nvcc("13.0", 120)}, "8.6", "13.0", "KERF_CUDA_ARCH=86-real;120"),
                         {"building for 86-real, 120 with CUDA 13.0"}));
}

TEST_F(ToolkitChoice, FallsBackToAmperesKernelsWithAWarning) {
    EXPECT_TRUE(
        mentions(choose({nvcc("12.0", 90)}, "12.0", "13.0"), {"building for 80-virtual", "does not know sm_120"}));
}

TEST_F(ToolkitChoice, IsNeverNewerThanTheDriver) {
    EXPECT_TRUE(mentions(choose({nvcc("13.0", 120), nvcc("12.4", 90)}, "8.9", "12.2"), {"89-real with CUDA 12.4"}));
    EXPECT_TRUE(mentions(choose({nvcc("13.0", 120)}, "8.9", "12.2"), {"a CPU build", "the driver runs only CUDA 12"}));
}

TEST_F(ToolkitChoice, TakesAnOlderHostCompilerIfItMust) {
    EXPECT_TRUE(mentions(choose({nvcc("12.0", 90, "*-12")}, "8.6", "13.0"), {"86-real", "/g++-12"}));
}

TEST_F(ToolkitChoice, EndsInACpuBuildThatSaysWhy) {
    EXPECT_TRUE(
        mentions(choose({nvcc("11.8", 90), nvcc("12.0", 90, "none")}, "8.6", "13.0"),
                 {"a CPU build", "CUDA 11.8, and kerf needs 12", "works with no g++", "unsupported GNU version"}));
    EXPECT_TRUE(mentions(choose({}, "8.6", "13.0"), {"a CPU build", "no nvcc"}));
    EXPECT_TRUE(mentions(choose({"/absent/nvcc"}, "", "13.0", "KERF_NVCC=/absent/nvcc"),
                         {"a CPU build", "/absent/nvcc does not run"}));
}

}  // namespace
}  // namespace kerf::test
