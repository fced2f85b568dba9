// The scheduler in this process, where a test can watch each of its steps.
#include "server/scheduler.h"

#include <future>

#include "tests/runtime/conversation/chat_model.h"

namespace kerf::test {
namespace {

// Calls `on_token` for each token of a reply, on the scheduler's thread and between its steps.
class Watcher : public ReplyParser {
public:
    explicit Watcher(std::function<void()> on_token) : on_token_(std::move(on_token)) {}

    std::vector<ReplyEvent> feed_token(std::string_view /*text*/) override {
        on_token_();
        return {};
    }
    std::vector<ReplyEvent> feed(std::string_view /*text*/) override { return {}; }
    std::vector<ReplyEvent> finish() override { return {}; }
    bool in_reasoning() const override { return false; }
    std::string_view reasoning_end() const override { return ""; }

private:
    std::function<void()> on_token_;
};

server::Task task_of(Prompt prompt, std::function<void()> on_token) {
    server::Task task;
    task.prompt = std::move(prompt);
    task.parser = std::make_unique<Watcher>(std::move(on_token));
    task.options.ignore_stop_tokens = true;
    return task;
}

TEST(Scheduler, AReplyGetsItsTokensWhileAnothersImageIsInTheTower) {
    Talker talker(ChatModel("qwen3_5_vision").path(), {.parallel = 2, .chunk = 32});
    Engine& engine = talker.engine;
    const Prompt image = talker.prompts.raw("<|image_pad|>", std::vector{image_named("wide.png")}).prompt;
    ASSERT_EQ(image.tokens.size(), 32);

    std::shared_ptr<server::Inbox> looking;
    int tokens_meanwhile = 0;
    std::promise<int> seen;
    bool has_seen = false;
    const auto on_answer = [&] {
        if (!std::exchange(has_seen, true)) seen.set_value(tokens_meanwhile);
    };
    std::future<int> answered = seen.get_future();
    server::Scheduler scheduler(engine, talker.language, 0);
    // The image comes with the reply's first token. Its slot stays empty until the tower is through.
    const auto replying = scheduler.submit(task_of(talker.language.encode_raw("Hi"), [&] {
        if (!looking)
            looking = scheduler.submit(task_of(image, on_answer));
        else if (engine.tokens(1).empty())
            ++tokens_meanwhile;
    }));
    // Beside a reply the image gets 4 tokens a step, so its pass has 8 slices, or 7 as they are rounded to whole ops.
    // The last is in the step that reads its first cells.
    const int tokens = answered.get();
    scheduler.stop();
    EXPECT_GE(tokens, 6);
    EXPECT_LE(tokens, 7);
}

}  // namespace
}  // namespace kerf::test
