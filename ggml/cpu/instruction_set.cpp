#include "ggml/cpu/instruction_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace kerf::cpu {
namespace {

std::vector<InstructionSet> detect() {
    std::vector<InstructionSet> sets;
    const auto add = [&](const char* name, const Kernels& kernels, bool present, const std::string& features) {
        sets.push_back({name, &kernels, present ? "" : "this CPU lacks " + features});
    };
#if defined(__x86_64__)
    // The builtin also checks that the system saves the wider registers. Not every compiler's knows F16C or
    // AVX-VNNI.
    __builtin_cpu_init();
    unsigned unused = 0, features = 0;
    const bool f16c = __get_cpuid(1, &unused, &unused, &features, &unused) && (features & bit_F16C);
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c;
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512vnni");
    const bool vnni = avx2 && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && (features & bit_AVXVNNI);
    add("avx512", kAvx512Kernels, avx512, "AVX-512 with VNNI");
    add("avx_vnni", kAvxVnniKernels, vnni, "AVX-VNNI");
    add("avx2", kAvx2Kernels, avx2, "AVX2, FMA or F16C");
#elif defined(__aarch64__)
    add("neon", kNeonKernels, getauxval(AT_HWCAP) & HWCAP_ASIMDDP, "NEON's dot product");
#endif
    add("portable", kPortableKernels, true, "");
    return sets;
}

}  // namespace

ReadPattern best_read_pattern() {
#if defined(__x86_64__)
    // Zen 3 decodes a quarter faster with these, and Xeons up to 8% slower.
    if (__builtin_cpu_is("amd")) return {.strips = 4, .bytes_in_flight = 2048};
#endif
    return {};
}

const std::vector<InstructionSet>& known_instruction_sets() {
    static const std::vector<InstructionSet> sets = detect();
    return sets;
}

}  // namespace kerf::cpu
