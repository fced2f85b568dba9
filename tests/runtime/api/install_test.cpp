// The libraries as an application's author gets them: installed, and used from outside this tree.
#include "tests/runtime/scripted_model.h"
#include "tests/support/mentions.h"
#include "tests/support/process.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

std::string output_of(const Command& command) {
    const Outcome outcome = run(command);
    EXPECT_EQ(outcome.status, 0) << command.arguments[0] << ": " << outcome;
    return outcome.out;
}

class Installed : public ::testing::Test {
protected:
    void SetUp() override {
        if (KERF_SANITIZED) GTEST_SKIP() << "the libraries need the sanitizer's runtime";
        output_of({{KERF_CMAKE, "--install", KERF_BUILD, "--prefix", folder_.path() / "first"}});
        fs::rename(folder_.path() / "first", prefix_);
        fs::copy("examples", folder_.path() / "examples", fs::copy_options::recursive);
    }

    std::string answer_of(const fs::path& program) const {
        return output_of(
            {{program, ScriptedModel().path(), "Hi"}, {{"LD_LIBRARY_PATH", libraries_}, {"CUDA_VISIBLE_DEVICES", ""}}});
    }

    TempFolder folder_;
    const fs::path prefix_ = folder_.path() / "moved", libraries_ = prefix_ / KERF_LIBDIR;
};

TEST_F(Installed, BothLibrariesExportTheHeadersFunctionsAlone) {
    const std::string header = output_of({{"cat", prefix_ / "include/kerf.h"}});
    for (const auto& [table, library] : {std::pair{"--dynamic", "libkerf.so"}, {"--extern-only", "libkerf.a"}}) {
        int exported = 0;
        for (const std::string& line :
             split(output_of({{"nm", table, "--defined-only", "--portability", libraries_ / library}}), '\n')) {
            if (line.empty() || line.ends_with(':')) continue;
            if (line.starts_with("kerf_private_")) continue;  // with an old objcopy
            EXPECT_TRUE(line.starts_with("kerf_") && mentions(header, {line.substr(0, line.find(' ')) + "("})) << line;
            ++exported;
        }
        EXPECT_GT(exported, 20) << library;
    }
    const std::string needs = output_of({{"nm", "--dynamic", "--undefined-only", libraries_ / "libkerf.so"}});
    for (const char* name : {" signal@", " cuda", " cuInit"}) EXPECT_FALSE(mentions(needs, {name}));
}

TEST_F(Installed, TheMinimalExampleBuildsWithPkgConfigBesideAHostsOwnSymbols) {
    if (run({{"pkg-config", "--version"}}).status != 0) GTEST_SKIP() << "pkg-config is not installed";
    // Were kerf to bind to the last of these, it could not tokenize.
    folder_.write("host.c", "int ggml_init, stbi_load, cudaMalloc; void* pcre2_compile_8(void) { return 0; }");
    for (const char* libraries :
         {"$(pkg-config --libs kerf)", "$(pkg-config --static --libs kerf | sed s/-lkerf/-l:libkerf.a/)"}) {
        const std::string build =
            text("cd \"$0\" && cc -std=c99 examples/minimal.c host.c $(pkg-config --cflags kerf) {}", libraries);
        output_of({{"sh", "-c", build, folder_.path()}, {{"PKG_CONFIG_PATH", libraries_ / "pkgconfig"}}});
        EXPECT_EQ(answer_of(folder_.path() / "a.out"), "Hello there!\n");
    }
}

TEST_F(Installed, TheExamplesBuildWithCMake) {
    const fs::path build = folder_.path() / "build";
    for (const char* library : {"-DKERF_LIBRARY=kerf::kerf", "-DKERF_LIBRARY=kerf::static"}) {
        output_of({{KERF_CMAKE, "-S", folder_.path() / "examples", "-B", build, library,
                    "-DCMAKE_PREFIX_PATH=" + prefix_.string()}});
        output_of({{KERF_CMAKE, "--build", build, "--target", "minimal"}});
        EXPECT_EQ(answer_of(build / "minimal"), "Hello there!\n");
    }
}

TEST_F(Installed, ThePythonExampleRunsOverCtypes) {
    if (run({{"python3", "-c", "import ctypes"}}).status != 0) GTEST_SKIP() << "Python is not installed";
    EXPECT_EQ(output_of({{"python3", folder_.path() / "examples/ask.py", ScriptedModel().path(), "Grüße"},
                         {{"LD_LIBRARY_PATH", libraries_}, {"CUDA_VISIBLE_DEVICES", ""}}}),
              "Hello there!\n");
}

TEST(TitlesExample, TitlesAChatFromASecondThread) {
    const Outcome outcome =
        run({{KERF_BUILD "/examples/titles", ScriptedModel().path(), "Hi"}, {{"CUDA_VISIBLE_DEVICES", ""}}});
    EXPECT_EQ(outcome.out, "Hello there!\n\nTitle: Hello there!\n") << outcome;
}

TEST(Package, RunsWhereverItIsUnpacked) {
    if (KERF_SANITIZED) GTEST_SKIP() << "the tarball would be large, and is of no use";
    const TempFolder folder;
    const fs::path cpack = fs::path(KERF_CMAKE).replace_filename("cpack");
    const fs::path settings = fs::path(KERF_BUILD) / "CPackConfig.cmake";
    const Outcome packed = run({{cpack, "--config", settings, "-B", folder.path() / "made"}});
    ASSERT_EQ(packed.status, 0) << packed;
    output_of({{"sh", "-c", "cd \"$0\" && tar -xf made/kerf-*.tar.gz && mv kerf-* 'my kerf'", folder.path()}});
    const fs::path root = folder.path() / "my kerf";
    EXPECT_EQ(output_of({{root / "bin/kerf", "run", ScriptedModel().path(), "Hi", "--devices", "cpu"}}),
              "Hello there!\n");
    EXPECT_TRUE(fs::exists(root / "include/kerf.h"));
    EXPECT_TRUE(fs::exists(root / KERF_LIBDIR / "libkerf.so"));
    EXPECT_TRUE(fs::exists(root / "share/doc/kerf/LICENSE"));
    EXPECT_TRUE(fs::exists(root / "share/doc/kerf/notices/xgrammar/LICENSE"));
    const bool warned = packed.err.find("EULA.txt") != std::string::npos;
    EXPECT_EQ(fs::exists(root / "share/doc/kerf/notices/cuda-runtime"), KERF_HAS_CUDA && !warned);
}

// The template ends the prompt in "#" once the last message is a number, and that leads on to the answer.
TEST(ToolsExample, CallsAToolAndGivesTheModelItsResult) {
    const ScriptedModel model(
        {"<tool_call>\n<function=roll_die>\n</function>\n</tool_call>", "<|endoftext|>", "#", "Done.", "<|im_end|>"});
    model.folder.write("generation_config.json",
                       text(R"({{"do_sample": false, "eos_token_id": {}}})", ScriptedModel::first_piece + 1));
    model.folder.write("chat_template.jinja",
                       "{% for m in messages %}{{ m.content }}{% endfor %}{% if tools %}<tool_call>{% endif %}"
                       "{% if messages[-1].content | int %}#{% endif %}");
    const Outcome outcome = run({{KERF_BUILD "/examples/tools", model.path(), "Roll"}, {{"CUDA_VISIBLE_DEVICES", ""}}});
    EXPECT_EQ(outcome.out, "Done.\n") << outcome;
    EXPECT_TRUE(mentions(outcome.err, {"[roll_die {}: "}));
}

}  // namespace
}  // namespace kerf::test
