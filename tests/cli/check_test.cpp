// `kerf check`.
#include "cli/check_machine.h"
#include "ggml/check/kernel_checks.h"
#include "tests/cli/program.h"

namespace kerf::test {
namespace {

using CheckCommand = ProgramTest;

TEST_F(CheckCommand, ReportsEachFamilyAndTheModelAndNothingPersonal) {
    const Outcome outcome = run(on(model_, "check", {"--ctx", "1024"}));
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_TRUE(mentions(outcome.out, {"| cpu |", "| Q4_K products |", "| delta rule |", "| TFLOPS |",
                                       "| Perplexity over", "| Drafts accepted |", "All results match."}));
    EXPECT_FALSE(mentions(outcome.out, {model_.folder.path().filename().string()}));
}

TEST_F(CheckCommand, RefusesAWrongModelBeforeItBegins) {
    EXPECT_TRUE(refused(run(command({"check", "./absent.gguf"})), 1, {"absent.gguf"}));
}

// The device's attention is 3% too sharp, and its delta rule does not compile.
TEST(CheckingDevices, CatchesAPlantedFaultAndBlamesNothingElse) {
    const auto faulty = [](Graph graph, const Device& device, const Capacity& capacity) {
        for (Op& op : graph.ops) {
            if (auto* attention = std::get_if<op::Attention>(&op); attention && attention->shape.window)
                attention->shape.scale *= 1.03F;
            if (std::holds_alternative<op::GatedDelta>(op)) throw Error(Status::device, "an illegal instruction");
        }
        return compile(graph, device, capacity);
    };
    const cli::Findings findings = cli::check_devices({cpu_device()}, faulty);
    ASSERT_EQ(findings.mismatches.size(), 3) << findings.text;
    EXPECT_TRUE(mentions(findings.mismatches[0], {"windowed attention on cpu: an error of"}));
    EXPECT_EQ(findings.mismatches[1], "delta rule on cpu: an illegal instruction");
    EXPECT_EQ(findings.mismatches[2], "taking drafts back on cpu: an illegal instruction");
    EXPECT_TRUE(mentions(findings.text, {"| windowed attention | **wrong** |"}));
}

TEST(CheckingDevices, CatchesALinkThatLosesAPart) {
    const auto faulty = [](Graph graph, const Device& device, const Capacity& capacity) {
        if (auto& last = std::get<op::AllReduce>(graph.ops.back()); last.rank.index == 1) last.x = kNoValue;
        return compile(graph, device, capacity);
    };
    EXPECT_TRUE(check_link(cpu_device(1), cpu_device(1)).deviation.passes());
    EXPECT_FALSE(check_link(cpu_device(1), cpu_device(1), faulty).deviation.passes());
}

}  // namespace
}  // namespace kerf::test
