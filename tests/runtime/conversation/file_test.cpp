#include "base/checksum.h"
#include "base/os/files.h"
#include "runtime/chat/openai_messages.h"
#include "tests/models/fixture.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

struct Session : Talker {
    using Talker::Talker;

    GenerationStats ask(const std::string& message) {
        conversation.add({Role::user, {message}});
        return reply(conversation);
    }
    int save(const fs::path& file) { return save_conversation(file, conversation, prompts, engine, identity); }
    std::string history() const { return write_history(conversation.messages()).dump(); }
    Restored load(const fs::path& file) { return load_conversation(file, conversation, engine, identity); }

    ModelIdentity identity = ModelIdentity::of(*checkpoint, {});
    Conversation conversation = new_conversation();
};

class ConversationFile : public ::testing::Test {
protected:
    // More than a page of tokens.
    int save_a_chat(Session& session) const {
        session.conversation.add({Role::system, {"You are a careful assistant who answers in few words."}});
        session.ask("What does a saw take out of a cut, and what is the name for that in German?");
        session.ask("And in French, or any other language that you happen to know?");
        return session.save(file_);
    }

    TempFolder folder_;
    const fs::path file_ = folder_.path() / "chat.kerf";
};

TEST_F(ConversationFile, ALoadedChatGoesOnAsTheSavedOneWouldWithoutReadingItAgain) {
    for (const char* fixture : {"llama", "qwen3_next", "gpt_oss", "gemma4_e2b", "qwen4_exp"}) {
        for (const CacheType cache : {CacheType::f16, CacheType::fp8}) {
            SCOPED_TRACE(fixture);
            const ChatModel model(fixture), copy(fixture);
            Session first(model.path(), {.cache = cache}), second(copy.path(), {.context = 512, .cache = cache});
            const int saved = save_a_chat(first);
            ASSERT_GT(saved, kPageTokens);
            second.ask("Something else, which is in the way.");
            const Restored restored = second.load(file_);
            EXPECT_EQ(restored.tokens, saved);
            EXPECT_EQ(restored.note, "");
            EXPECT_EQ(second.ask("Go on.").reused, saved);
            first.ask("Go on.");
            EXPECT_EQ(second.history(), first.history());
            EXPECT_EQ(second.logprobs, first.logprobs);
        }
    }
}

TEST_F(ConversationFile, IsPrivateAndHoldsNothingOfEarlierChats) {
    for (const char* fixture : {"llama", "gpt_oss"}) {
        const ChatModel model(fixture);
        const auto saved_after = [&](const std::string& secret) {
            Session session(model.path(), {});
            session.ask("Keep this to yourself, whatever happens: my password is " + secret);
            session.forget();
            session.conversation.set_request({.began = 0});
            session.ask("Hi");
            EXPECT_GT(session.save(file_), 0);
            return read_file(file_);
        };
        EXPECT_TRUE(saved_after("sword") == saved_after("apple")) << fixture;
    }
    EXPECT_EQ(fs::status(file_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(ConversationFile, KeepsTheDateThatItsTemplateShowed) {
    const ChatModel model("gpt_oss", std::string("{{ strftime_now('%Y') }}") + kHarmonyTemplate);
    Session first(model.path()), second(model.path());
    first.conversation.set_request({.began = 1'000'000'000});
    const int saved = save_a_chat(first);
    second.load(file_);
    EXPECT_TRUE(second.language.chat_template().render(second.conversation.request()).starts_with("2001"));
    EXPECT_EQ(second.ask("Go on.").reused, saved);
    EXPECT_GT(saved, 0);
}

TEST_F(ConversationFile, ACancelledSaveOrLoadChangesNothing) {
    const ChatModel model("llama");
    Session first(model.path()), second(model.path());
    save_a_chat(first);
    const std::string before = read_file(file_);
    const std::atomic<bool> cancel = true;
    EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] {
        save_conversation(file_, second.conversation, second.prompts, second.engine, second.identity, &cancel);
    }));
    EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] {
        load_conversation(file_, second.conversation, second.engine, second.identity, &cancel);
    }));
    EXPECT_TRUE(read_file(file_) == before);
    EXPECT_TRUE(second.conversation.messages().empty());
}

TEST_F(ConversationFile, AStateThatDoesNotSuitIsComputedAgainAndThatIsSaid) {
    const ChatModel model("qwen3_next");
    Session first(model.path(), {});
    save_a_chat(first);
    Session other_cache(model.path(), {.cache = CacheType::fp8}), short_context(model.path(), {.context = 64});
    Session quantized(model.path(), {});
    quantized.identity = ModelIdentity::of(*quantized.checkpoint, {.quantize = Quantize::int8});
    EXPECT_TRUE(mentions(other_cache.load(file_).note, {"anew", "for (f16 cache", "has (fp8 cache"}));
    EXPECT_TRUE(mentions(short_context.load(file_).note, {"anew", "context is 64"}));
    EXPECT_TRUE(mentions(quantized.load(file_).note, {"anew", "settings"}));
    EXPECT_EQ(other_cache.history(), first.history());
    EXPECT_EQ(other_cache.ask("Go on.").reused, 0);
}

TEST_F(ConversationFile, AModelOfTheSameShapeWithOtherWeightsIsRefused) {
    const ChatModel model("llama"), tuned("llama", kChatMlTemplate, 1);
    Session first(model.path()), second(tuned.path());
    save_a_chat(first);
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"another model", first.identity.name(), second.identity.name()},
                           [&] { second.load(file_); }));
    EXPECT_TRUE(second.conversation.messages().empty());
}

TEST_F(ConversationFile, IsSavedForTheWeightsThatWereLoadedWhateverBecomesOfTheirFile) {
    const ChatModel model("llama"), same("llama"), tuned("llama", kChatMlTemplate, 1);
    Session overwritten(model.path());
    const fs::path weights = model.path() / "model.safetensors";
    fs::copy(tuned.path() / "model.safetensors", weights, fs::copy_options::overwrite_existing);
    const int saved = save_a_chat(overwritten);
    EXPECT_EQ(Session(same.path()).load(file_).tokens, saved);
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"another model"}, [&] { Session(model.path()).load(file_); }));

    fs::resize_file(weights, 100);
    EXPECT_GT(overwritten.save(file_), 0);
}

TEST_F(ConversationFile, AChangeToAnyOneTensorIsNoticedThoughTheFingerprintMissesIt) {
    const auto identity_of = [](const CheckpointFiles& files) {
        const TempFolder folder;
        files.write(folder.path());
        return ModelIdentity::of(*Checkpoint::open(folder.path()), {});
    };
    CheckpointFiles files = Fixture("llama").files();
    files.tensors["z.bulk"] = {"U8", {2 << 20}, std::string(2 << 20, 'b')};  // so that the fingerprint has gaps
    const ModelIdentity original = identity_of(files);
    int missed = 0;
    for (auto& [name, tensor] : files.tensors) {
        if (name == "z.bulk") continue;
        const std::string kept = std::exchange(tensor.bytes, std::string(tensor.bytes.size(), 1));
        const ModelIdentity changed = identity_of(files);
        EXPECT_NE(changed.settings(), original.settings()) << name;
        missed += changed.fingerprint() == original.fingerprint();
        tensor.bytes = kept;
    }
    EXPECT_GT(missed, 0);
}

TEST_F(ConversationFile, DamageAnywhereIsRefused) {
    const ChatModel model("llama");
    Session session(model.path());
    save_a_chat(session);
    const std::string whole = read_file(file_);
    const auto load = [&](const std::string& content) { session.load(folder_.write("damaged", content)); };
    for (const size_t at :
         {size_t{0}, size_t{8}, size_t{16}, size_t{23}, size_t{40}, whole.size() / 2, whole.size() - 1}) {
        std::string flipped = whole;
        flipped[at] ^= 1;
        EXPECT_TRUE(fails_with(Status::bad_file, {"damaged"}, [&] { load(flipped); })) << at;
        EXPECT_TRUE(fails_with(Status::bad_file, {"damaged"}, [&] { load(whole.substr(0, at)); })) << at;
    }
    std::string later = whole;
    later[8] = 2;
    EXPECT_TRUE(fails_with(Status::unsupported, {"version 2", "update"}, [&] { load(later); }));

    std::string shorter = whole.substr(0, whole.size() - 65);  // a byte of the state is gone, and the checksum agrees
    Checksum checksum = Checksum::sha256();
    checksum.update(shorter);
    EXPECT_TRUE(fails_with(Status::bad_file, {"bytes of state"}, [&] { load(shorter + checksum.digest()); }));
}

TEST_F(ConversationFile, SavingReplacesOnlyAConversationAndLeavesNothingElseBehind) {
    const ChatModel model("llama");
    Session session(model.path());
    EXPECT_EQ(session.save(file_), 0);
    EXPECT_EQ(session.load(file_).note, "");
    EXPECT_GT(save_a_chat(session), 0);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);

    const fs::path notes = folder_.write("notes.txt", "mine");
    for (const fs::path& taken : {notes, folder_.path()})
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"another name"}, [&] { session.save(taken); }));
    EXPECT_TRUE(fails_with(Status::io, {"cannot save", "notes.txt/below"}, [&] { session.save(notes / "below"); }));
    EXPECT_EQ(read_file(notes), "mine");
}

// Every release must pass this unchanged. The file's writer knows only docs/conversations.md.
TEST_F(ConversationFile, VersionOneOpens) {
    const ChatModel model("llama");
    Session session(model.path());
    const std::unique_ptr<Checkpoint> saved_with = Checkpoint::open("tests/data/models/llama/model.gguf");
    session.identity = ModelIdentity::of(*saved_with, {});
    EXPECT_TRUE(mentions(session.load("tests/data/conversation/version_1.kerf").note, {"anew", "kerf 0.0.0"}));
    const ChatRequest& request = session.conversation.request();
    EXPECT_EQ(request.variables["enable_thinking"], false);
    const std::string prompt = session.language.chat_template().render(request);
    EXPECT_TRUE(mentions(prompt, {"Tells the weather", "Be brief.", "Weather in Zürich?", R"({"city": "Zürich"})",
                                  "<tool_response>7 °C", "<think>Now answer.</think>It is 7 °C."}));
    EXPECT_EQ(session.ask("Thanks.").reused, 0);
}

}  // namespace
}  // namespace kerf::test
