#include "runtime/hub/library.h"

#include "base/json.h"
#include "base/os/disk.h"
#include "runtime/hub/opening.h"
#include "tests/runtime/hub/hub_fixture.h"

namespace kerf::test {
namespace {

using Names = std::vector<std::string>;

class Library : public Hub {
protected:
    Library() { settings.ollama_stores = {home.path() / "absent", home.path() / "ollama"}; }

    Names listed() const {
        Names names;
        for (const KeptModel& kept : list_models(settings)) {
            EXPECT_EQ(read_file(find_on_disk(kept.name, settings)), read_file(kept.path)) << kept.name;
            names.push_back(kept.name);
        }
        return names;
    }

    // What huggingface_hub's scan of the cache requires, and that no blob is left without a user.
    void expect_a_sound_cache() const {
        for (const std::string& name : files_under(repository / "refs"))
            EXPECT_TRUE(fs::exists(repository / "snapshots" / read_file(repository / "refs" / name))) << name;
        Names unused = files_under(repository / "blobs");
        for (const std::string& path : files_under(repository / "snapshots"))
            std::erase(unused, fs::canonical(repository / "snapshots" / path).filename());
        EXPECT_EQ(unused, Names{});
    }

    fs::path give_ollama(const std::string& path, const Files& layers) const {
        Json::Array entries;
        fs::path weights_blob;
        for (const auto& [kind, content] : layers) {
            const std::string digest = MockHub::digest(".gguf", content);
            const fs::path blob = home.write("ollama/blobs/sha256-" + digest, content);
            if (kind == "model") weights_blob = blob;
            entries.emplace_back(
                Json::Object{{"mediaType", "application/vnd.ollama.image." + kind}, {"digest", "sha256:" + digest}});
        }
        home.write("ollama/manifests/" + path, Json(Json::Object{{"layers", entries}}).dump());
        return weights_blob;
    }

    // A GGUF may have anything after its last tensor, which makes as many models of one as are needed.
    const std::string gguf = read_file("tests/data/models/qwen3_5/model.gguf");
};

TEST_F(Library, ListsWhatRunsUnderNamesThatOpenIt) {
    EXPECT_EQ(listed(), Names{});
    hub.publish({{"m-Q4_K_M.gguf", gguf + "1"},
                 {"m-UD-Q4_K_M.gguf", gguf + "2"},
                 {"m.gguf", gguf + "3"},
                 {"m-Q8_0.gguf", gguf + "4"},
                 {"m-Q2_K.gguf", "GGUF, but no model"},
                 {"mmproj-F16.gguf", "tower"}});
    for (const char* quant : {"", ":UD-Q4_K_M", ":m.gguf", ":Q2_K"}) resolve(text("org/name{}", quant));
    hub.publish({{"m.Q4_0.gguf", gguf}}, "v1");
    resolve("org/name@v1");
    home.write("hub/models--other--broken/snapshots/" + commit + "/config.json", "{");
    home.write("hub/version.txt", "1");
    EXPECT_EQ(listed(), (Names{"org/name:Q4_K_M", "org/name:UD-Q4_K_M", "org/name:m.gguf", "org/name@v1:Q4_0"}));
    EXPECT_EQ(list_models(settings).at(0).size, gguf.size() + 1 + 5);
}

TEST_F(Library, RemovesOneQuantAndTheTowerWithTheLast) {
    const Files files = {{"m-Q4_K_M.gguf", gguf + "4"}, {"Q8_0/m-Q8_0.gguf", gguf + "8"}, {"mmproj-F16.gguf", "tower"}};
    hub.publish(files);
    resolve();
    hub.publish(files);  // a later commit, so that the first model is in two snapshots
    const fs::path other = resolve("org/name:Q8_0");
    EXPECT_EQ(listed(), (Names{"org/name:Q4_K_M", "org/name:Q8_0"}));

    const Removal removal = remove_model("org/name", settings);
    EXPECT_EQ(std::tuple(removal.name, removal.freed, removal.others),
              std::tuple("org/name:Q4_K_M", gguf.size() + 1, Names{"org/name:Q8_0"}));
    EXPECT_EQ(read_file(other.parent_path().parent_path() / "mmproj-F16.gguf"), "tower");
    expect_a_sound_cache();
    EXPECT_TRUE(
        fails_with(Status::not_found, {"which has org/name:Q8_0"}, [&] { remove_model("org/name", settings); }));

    EXPECT_EQ(remove_model("org/name:Q8_0", settings).freed, gguf.size() + 1 + 5);
    EXPECT_FALSE(fs::exists(repository));
}

TEST_F(Library, AnMtpHeadInAFileOfItsOwnComesAndGoesWithItsModel) {
    const Files with_head = merged(model, {{"model_mtp.safetensors", "head"}});
    hub.publish(with_head);
    EXPECT_EQ(files_in(resolve()), with_head);
    remove_model("org/name", settings);
    EXPECT_FALSE(fs::exists(repository));

    const Files wanted = {{"m-Q4_K_M.gguf", gguf}, {"mtp-m-Q4_0.gguf", "head"}};
    hub.publish(merged(wanted, {{"mtp-m-BF16.gguf", "a larger head"}, {"mtp-gemma-4.gguf", "g"}}));
    EXPECT_EQ(files_in(resolve().parent_path()), wanted);
    remove_model("org/name", settings);
    EXPECT_FALSE(fs::exists(repository));
}

TEST_F(Library, FreesOnlyBlobsThatNoOtherSnapshotUses) {
    const fs::path pinned = resolve("org/name@" + commit);
    hub.publish(merged(model, {{"tokenizer.json", "[22]"}}));
    resolve();
    const Removal removal = remove_model("org/name", settings);
    EXPECT_EQ(removal.freed, 4);
    EXPECT_EQ(removal.others, Names{"org/name@" + commit});
    EXPECT_EQ(files_in(pinned), model);
    expect_a_sound_cache();
    EXPECT_EQ(remove_model("org/name@" + commit, settings).freed, weights.size() + 5);
}

TEST_F(Library, LeavesWhatAnotherProgramNeeds) {
    const fs::path folder = resolve();
    home.write((folder / "onnx/model.onnx").lexically_relative(home.path()), "graph");
    EXPECT_EQ(remove_model("org/name", settings).freed, weights.size());
    EXPECT_EQ(read_file(folder / "tokenizer.json"), "[1]");
    expect_a_sound_cache();
    EXPECT_TRUE(fails_with(Status::not_found, {"another program"}, [&] { remove_model("org/name", settings); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"local path"}, [&] { remove_model(folder, settings); }));
    EXPECT_EQ(read_file(folder / "onnx/model.onnx"), "graph");
}

TEST_F(Library, FreesSharedContentWithItsLastRepository) {
    const std::string shared = "hub/blobs/ab/ab" + std::string(62, '0');
    const fs::path ours = repository / "blobs" / weights_digest, theirs = home.write("hub/models--a--b/blobs/1", "");
    const fs::path content = home.write(shared, weights);
    home.write(shared + ".refs", text("models--a--b/blobs/1\nmodels--org--name/blobs/{}\n", weights_digest));
    for (const bool is_last : {false, true}) {
        resolve();
        fs::remove(ours), fs::remove(theirs);
        fs::create_symlink(content.lexically_relative(ours.parent_path()), ours);
        if (!is_last) fs::create_symlink(content.lexically_relative(theirs.parent_path()), theirs);
        EXPECT_EQ(remove_model("org/name", settings).freed, 5 + (is_last ? weights.size() : 0));
        EXPECT_EQ(fs::exists(content), !is_last);
    }
}

TEST_F(Library, RemovesADownloadThatWasGivenUpButNotOneThatRuns) {
    leave_partial(weights.substr(0, 1000));
    {
        OpenFile lock(settings.cache / ".locks" / "models--org--name" / (weights_digest + ".lock"));
        ASSERT_TRUE(lock.try_lock());
        EXPECT_TRUE(fails_with(Status::not_found, {"downloading"}, [&] { remove_model("org/name", settings); }));
    }
    EXPECT_EQ(remove_model("org/name", settings).freed, 1000);
    EXPECT_FALSE(fs::exists(repository));
}

TEST_F(Library, OllamasAdapterComesWithItsModel) {
    give_ollama("registry.ollama.ai/library/tuned/latest",
                {{"model", read_file("tests/data/models/llama/model.gguf")},
                 {"adapter", read_file("tests/data/adapters/llama/adapter.gguf")}});
    EXPECT_EQ(open_model("ollama:tuned", {}, Checkpoint::Contents::all, {}, settings).adapters.size(), 1);
    EXPECT_EQ(listed(), Names{"ollama:tuned:latest"});
}

TEST_F(Library, OpensOllamasModelsInPlace) {
    EXPECT_TRUE(refused(Status::not_found, {"ollama:tiny:latest", "OLLAMA_MODELS"}, "ollama:tiny"));
    const fs::path latest =
        give_ollama("registry.ollama.ai/library/tiny/latest", {{"model", gguf}, {"license", "MIT"}});
    const fs::path mine = give_ollama("registry.ollama.ai/me/tiny/1b", {{"model", gguf + "1"}, {"system", "Be brief"}});
    give_ollama("hf.co/org/Name/Q4_K_M", {{"model", gguf + "2"}});
    give_ollama("registry.ollama.ai/library/other/latest", {{"model", "not a GGUF"}});
    give_ollama("registry.ollama.ai/library/tiny/cloud", {});
    const Files before = files_in(home.path());

    EXPECT_EQ(resolve("ollama:Tiny"), latest);
    EXPECT_EQ(warnings, "");
    EXPECT_EQ(resolve("ollama:me/tiny:1b"), mine);
    EXPECT_TRUE(mentions(warnings, {"SYSTEM"}));
    EXPECT_EQ(model_status("ollama:tiny", settings).size, gguf.size());
    EXPECT_EQ(listed(), (Names{"ollama:hf.co/org/Name:Q4_K_M", "ollama:me/tiny:1b", "ollama:tiny:latest"}));
    EXPECT_TRUE(refused(Status::not_found, {"ollama:tiny:2b", "ollama:tiny:latest"}, "ollama:tiny:2b"));
    EXPECT_TRUE(refused(Status::unsupported, {"0 GGUF files"}, "ollama:tiny:cloud"));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"ollama rm"}, [&] { remove_model("ollama:tiny", settings); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"ollama pull"}, [&] { pull("ollama:tiny"); }));
    EXPECT_TRUE(files_in(home.path()) == before);
    EXPECT_TRUE(hub.site.requests().empty());

    home.write("ollama/manifests/registry.ollama.ai/library/tiny/latest",
               R"({"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:/../../x"}]})");
    EXPECT_TRUE(refused(Status::bad_file, {"malformed digest"}, "ollama:tiny"));
}

}  // namespace
}  // namespace kerf::test
