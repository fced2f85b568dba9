// kerf.h with a model that is on the hub, for which a mock stands.
#include <kerf.h>

#include <cstdlib>
#include <fstream>

#include "base/os/files.h"
#include "base/os/machine.h"
#include "tests/runtime/embedding_model.h"
#include "tests/runtime/hub/mock_hub.h"
#include "tests/runtime/scripted_adapter.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

class ApiHub : public ::testing::Test {
protected:
    ApiHub() {
        publish(files_.path(), "main");
        set("HF_ENDPOINT", hub_.site.url());
        set("HF_HUB_CACHE", cache_.path());
        set("HF_HUB_OFFLINE", "");
        set("HF_TOKEN", "for-the-mock");
        set("HF_HUB_DOWNLOAD_TIMEOUT", "600");
        set("TMPDIR", temporary_.path());
        EXPECT_EQ(kerf_cancel_new(&cancel_), KERF_OK);
        options_.cancel = cancel_;
    }

    ~ApiHub() override {
        for (const auto& [name, value] : before_) value ? ::setenv(name, value->c_str(), 1) : ::unsetenv(name);
        kerf_cancel_free(cancel_);
    }

    void publish(const fs::path& folder, const std::string& branch) {
        MockHub::Files contents;
        for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder))
            if (file.is_regular_file()) contents[file.path().lexically_relative(folder)] = read_file(file);
        hub_.publish(contents, branch);
    }

    // Empty unless all of it is on disk.
    std::string path_of(const char* name) const {
        std::string path;
        const auto see = [](const kerf_model_files* files, void* user) {
            if (files->path) *static_cast<std::string*>(user) = files->path;
        };
        EXPECT_EQ(kerf_model_find(name, &options_, see, &path), KERF_OK) << kerf_last_error();
        return path;
    }

    kerf_status plan(const std::string& name = "org/name") { return kerf_model_plan(name.c_str(), &options_, &info_); }

    // The server's thread cancels while it has the request, and never finishes its answer.
    void cancel_and_stall_at(MockServer& server, const std::string& target_part) {
        kerf_cancel_set(cancel_, false);
        server.tamper(target_part, 1, [this](Reply& reply) {
            kerf_cancel_set(cancel_, true);
            reply.cut_after = 0;
            reply.then_stall = true;
        });
    }

    const ScriptedModel files_;
    const TempFolder cache_, temporary_;
    MockHub hub_;
    kerf_cancel* cancel_ = nullptr;
    kerf_model_options options_{.size = sizeof options_, .devices = "cpu", .context = 100, .threads = 1};
    kerf_model_info info_{.size = sizeof info_};

    void set(const char* name, const std::string& value) {
        before_.emplace_back(name, environment(name));
        ::setenv(name, value.c_str(), 1);
    }

private:
    std::vector<std::pair<const char*, std::optional<std::string>>> before_;
};

TEST_F(ApiHub, AnAppFindsDownloadsListsAndRemovesInAFolderOfItsOwn) {
    struct Seen {
        std::string name, path;
        uint64_t bytes = 0, to_download = 0, progress = 0;
    } seen;
    const auto see = [](const kerf_model_files* files, void* user) {
        *static_cast<Seen*>(user) = {files->name, files->path ? files->path : "", files->bytes,
                                     files->bytes_to_download};
    };
    const TempFolder own;
    options_.hub_cache = own.path().c_str();
    options_.hub_token = "the-apps-own";
    options_.user = &seen;
    options_.on_progress = [](kerf_stage, uint64_t done, uint64_t total, void* user) {
        Seen& so_far = *static_cast<Seen*>(user);
        EXPECT_EQ(total, so_far.bytes);
        EXPECT_GE(done, std::exchange(so_far.progress, done));
    };
    ASSERT_EQ(kerf_model_find("org/name", &options_, see, &seen), KERF_OK) << kerf_last_error();
    EXPECT_TRUE(seen.path.empty() && seen.bytes > 0 && seen.to_download == seen.bytes);

    options_.offline = true;
    EXPECT_NE(kerf_model_download("org/name", &options_), KERF_OK);
    EXPECT_FALSE(mentions(kerf_last_error(), {"HF_HUB_OFFLINE"}));
    options_.offline = false;
    ASSERT_EQ(kerf_model_download("org/name", &options_), KERF_OK) << kerf_last_error();
    EXPECT_EQ(seen.progress, seen.bytes);
    EXPECT_TRUE(fs::is_empty(cache_.path()));

    set("OLLAMA_MODELS", temporary_.path());
    ASSERT_EQ(kerf_list_models(&options_, see, &seen), KERF_OK);
    EXPECT_TRUE(seen.name == "org/name" && seen.path.starts_with(own.path().string()) && seen.to_download == 0);
    ASSERT_EQ(kerf_model_remove("org/name", &options_), KERF_OK) << kerf_last_error();
    EXPECT_FALSE(fs::exists(seen.path));
    EXPECT_EQ(kerf_model_remove("org/name", &options_), KERF_NOT_FOUND);
}

TEST_F(ApiHub, APlanFromTheHeadersIsThatOfTheFilesAndDownloadsNothing) {
    ASSERT_EQ(plan(files_.path()), KERF_OK) << kerf_last_error();
    const kerf_model_info local = info_;
    ASSERT_EQ(plan(), KERF_OK) << kerf_last_error();
    EXPECT_EQ(info_.memory, local.memory);
    EXPECT_EQ(text("{} {} {}", info_.devices, info_.context, info_.vocabulary), "cpu 100 288");
    EXPECT_TRUE(hub_.site.requests("tokenizer.json").empty());
    EXPECT_TRUE(fs::is_empty(cache_.path()));
    EXPECT_TRUE(fs::is_empty(temporary_.path()));

    EXPECT_EQ(plan("org/other"), KERF_NOT_FOUND);
    EXPECT_TRUE(mentions(kerf_last_error(), {"org/other", "spelling"}));
}

TEST_F(ApiHub, APlanTellsWhatAModelCanDoBeforeItIsDownloaded) {
    files_.folder.write("chat_template.jinja", read_file("tests/data/chat/qwen.jinja"));
    publish(files_.path(), "main");
    ASSERT_EQ(plan(), KERF_OK) << kerf_last_error();
    EXPECT_STREQ(info_.name, "org/name");
    EXPECT_TRUE(info_.chats && info_.takes_tools && info_.reasons);

    publish(EmbeddingModel().path(), "main");
    ASSERT_EQ(plan(), KERF_OK) << kerf_last_error();
    EXPECT_EQ(info_.embedding_dimensions, EmbeddingModel::kWidth);
    EXPECT_TRUE(fs::is_empty(cache_.path()) && fs::is_empty(temporary_.path()));
}

TEST_F(ApiHub, ADownloadFetchesAllThatAnOpeningNeeds) {
    const ScriptedAdapter adapter(files_);
    adapter.set_base("org/name");
    publish(adapter.path(), "tuned");
    publish(ScriptedModel({"a", "b"}).path(), "small");
    options_.draft = "org/name@small";
    ASSERT_EQ(kerf_model_download("org/name@tuned", &options_), KERF_OK) << kerf_last_error();
    for (const char* name : {"org/name@tuned", "org/name", "org/name@small"}) EXPECT_NE(path_of(name), "") << name;

    ASSERT_EQ(kerf_model_remove("org/name@tuned", &options_), KERF_OK) << kerf_last_error();
    options_.lora = "org/name@tuned:0.5";
    ASSERT_EQ(kerf_model_download("org/name", &options_), KERF_OK) << kerf_last_error();
    EXPECT_NE(path_of("org/name@tuned"), "");
}

TEST_F(ApiHub, VerifyingMendsADamagedFile) {
    ASSERT_EQ(kerf_model_download("org/name", &options_), KERF_OK) << kerf_last_error();
    const fs::path weights = fs::path(path_of("org/name")) / "model.safetensors";
    const std::string whole = read_file(weights);
    std::fstream(weights).seekp(-1, std::ios::end).put(static_cast<char>(~whole.back()));
    ASSERT_EQ(kerf_model_download("org/name", &options_), KERF_OK) << kerf_last_error();
    EXPECT_FALSE(read_file(weights) == whole);

    options_.verify = true;
    kerf_model* model = nullptr;
    EXPECT_EQ(kerf_model_open("org/name", &options_, &model), KERF_OK) << kerf_last_error();
    kerf_model_free(model);
    EXPECT_TRUE(read_file(weights) == whole);
}

TEST_F(ApiHub, AnAppIsToldOfItsOwnOptionsAndNotOfVariablesThatTheyReplace) {
    options_.hub_token = "";
    EXPECT_EQ(plan("org/other"), KERF_NOT_FOUND);
    EXPECT_TRUE(mentions(kerf_last_error(), {"`hub_token`"}));
    const std::string no_folder = temporary_.write("a file", "");
    options_.hub_cache = no_folder.c_str();
    EXPECT_EQ(kerf_model_download("org/name", &options_), KERF_IO_ERROR);
    EXPECT_TRUE(mentions(kerf_last_error(), {"`hub_cache`"}));
}

TEST_F(ApiHub, APlanIsCancelledInWhicheverRequestStalls) {
    for (const auto& [server, target] : {std::pair{&hub_.site, "/revision/"},
                                         {&hub_.site, "/tree/"},
                                         {&hub_.site, "/content/config.json"},
                                         {&hub_.storage, "model.safetensors"}}) {
        cancel_and_stall_at(*server, target);
        const size_t before = server->requests(target).size();
        EXPECT_EQ(plan(), KERF_CANCELLED) << target;
        EXPECT_EQ(server->requests(target).size(), before + 1) << target;  // it did not time out and ask again
        EXPECT_TRUE(fs::is_empty(temporary_.path())) << target;
    }
    kerf_cancel_set(cancel_, false);
    EXPECT_EQ(plan(), KERF_OK) << kerf_last_error();
}

TEST_F(ApiHub, APlanIsCancelledWhileTheHubMakesItWaitOrBeforeItAsks) {
    hub_.site.tamper("/revision/", 1, [this](Reply& reply) {
        kerf_cancel_set(cancel_, true);
        reply = {429, {"Retry-After: 60"}};
    });
    for (int attempt = 0; attempt < 2; ++attempt) {
        EXPECT_EQ(plan(), KERF_CANCELLED);
        EXPECT_EQ(hub_.site.requests().size(), 1);
    }
}

TEST_F(ApiHub, ADownloadIsCancelledInTheFileListTooAndThenOpens) {
    cancel_and_stall_at(hub_.site, "/tree/");
    EXPECT_EQ(kerf_model_download("org/name", &options_), KERF_CANCELLED);
    EXPECT_EQ(hub_.site.requests("/tree/").size(), 1);

    kerf_cancel_set(cancel_, false);
    uint64_t largest = 0;
    options_.user = &largest;
    options_.on_progress = [](kerf_stage stage, uint64_t done, uint64_t, void* user) {
        uint64_t& most = *static_cast<uint64_t*>(user);
        if (stage == KERF_STAGE_DOWNLOAD) most = std::max(most, done);
    };
    kerf_model* model = nullptr;
    EXPECT_EQ(kerf_model_open("org/name", &options_, &model), KERF_OK) << kerf_last_error();
    uint64_t size = 0;
    for (const fs::directory_entry& file : fs::directory_iterator(files_.path())) size += file.file_size();
    EXPECT_EQ(largest, size);
    kerf_model_free(model);
}

}  // namespace
}  // namespace kerf::test
