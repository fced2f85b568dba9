// Downloads as users meet them. tests/runtime/hub has the protocol's cases.
#include <algorithm>
#include <csignal>
#include <future>

#include "base/os/files.h"
#include "tests/cli/program.h"
#include "tests/runtime/hub/mock_hub.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

class Pull : public ProgramTest {
protected:
    Pull() {
        for (const auto& entry : fs::directory_iterator(model_.path()))
            files_[entry.path().filename()] = read_file(entry);
        snapshot_ = repository_ / "snapshots" / hub_.publish(files_);
    }

    Command online(const Arguments& arguments) const {
        Command connected = command(arguments);
        connected.variables.erase("HF_HUB_OFFLINE");
        connected.variables["HF_ENDPOINT"] = hub_.site.url();
        return connected;
    }

    bool has_part_of(uintmax_t size) const {
        std::error_code gone;
        return std::ranges::any_of(fs::directory_iterator(repository_ / "blobs", gone), [&](const auto& entry) {
            return entry.path().extension() == ".incomplete" && entry.file_size(gone) == size;
        });
    }

    MockHub hub_;
    MockHub::Files files_;
    const fs::path repository_ = home_.path() / ".cache/huggingface/hub/models--org--name";
    fs::path snapshot_;
};

TEST_F(Pull, ATerminalShowsOneBarAndThenThePathOnALineOfItsOwn) {
    std::promise<void> seen;
    hub_.storage.tamper("model.safetensors", 1, [held = seen.get_future().share()](Reply&) { held.wait(); });
    Terminal terminal(online({"pull", "org/name"}));
    terminal.read_until("\rdownloading [");
    seen.set_value();
    const std::string screen = terminal.read_until(snapshot_.string());
    EXPECT_TRUE(screen.ends_with("\r\033[K" + snapshot_.string())) << screen;
}

TEST_F(Pull, AModelIsDownloadedOnceAndThenRunsOffline) {
    const Outcome first = run(online({"run", "org/name", "Hi"}));
    EXPECT_EQ(first.out, "Hello there!\n");
    EXPECT_TRUE(mentions(first.err, {"downloading model.safetensors"}));

    EXPECT_EQ(run(online({"pull", "org/name"})).out, snapshot_.string() + "\n");
    EXPECT_EQ(hub_.storage.requests().size(), 1);
    EXPECT_EQ(run(command({"run", "org/name", "Hi"})).out, "Hello there!\n");
    EXPECT_TRUE(refused(run(online({"pull", "org/other"})), 1, {"org/other"}));
}

TEST_F(Pull, AModelIsListedVerifiedAndRemoved) {
    const auto kerf = [&](const Arguments& arguments) {
        Command alone = online(arguments);
        alone.variables["OLLAMA_MODELS"] = home_.path();
        return run(alone);
    };
    ASSERT_EQ(kerf({"pull", "hf.co/org/name"}).status, 0);
    EXPECT_TRUE(mentions(kerf({"list"}).out, {"org/name", "KiB"}));
    EXPECT_EQ(Json::parse(kerf({"list", "--json"}).out, "the list").array("it").at(0)["path"], snapshot_.string());

    const std::string& weights = files_["model.safetensors"];
    home_.write((snapshot_ / "model.safetensors").lexically_relative(home_.path()), std::string(weights.size(), 'x'));
    EXPECT_TRUE(mentions(kerf({"pull", "org/name", "--verify"}).err, {"model.safetensors", "damaged"}));
    EXPECT_TRUE(read_file(snapshot_ / "model.safetensors") == weights);

    EXPECT_TRUE(mentions(kerf({"rm", "org/name"}).out, {"removed org/name", "KiB"}));
    EXPECT_EQ(kerf({"list", "--json"}).out, "[]\n");
    EXPECT_TRUE(refused(kerf({"rm", "org/name"}), 1, {"org/name", "not in the cache"}));
}

TEST_F(Pull, OneThatIsKilledLeavesNothingThatLooksWholeAndTheNextResumes) {
    const size_t half = files_["model.safetensors"].size() / 2;
    hub_.storage.tamper("", 1, [&](Reply& reply) { reply.cut_after = half, reply.then_stall = true; });
    Background pull(online({"pull", "org/name"}));
    for (int waits = 0; !has_part_of(half); ++waits) {
        ASSERT_LT(waits, 6000) << "the first half never reached the disk";
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_EQ(pull.stop(SIGKILL), 128 + SIGKILL);
    EXPECT_FALSE(fs::exists(snapshot_ / "model.safetensors"));
    EXPECT_TRUE(refused(run(command({"run", "org/name", "Hi"})), 1, {"org/name", "HF_HUB_OFFLINE"}));

    EXPECT_EQ(run(online({"run", "org/name", "Hi"})).out, "Hello there!\n");
    EXPECT_EQ(hub_.storage.requests().back().first_byte, half);
    EXPECT_TRUE(read_file(snapshot_ / "model.safetensors") == files_["model.safetensors"]);
}

}  // namespace
}  // namespace kerf::test
