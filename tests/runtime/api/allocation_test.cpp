// Running out of memory at any point is a status, and leaks nothing. The CPU device takes its memory from mmap, and
// all else comes from operator new. This program replaces both, for the shared library too.
#include <kerf.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"

namespace {

struct Allocator {
    std::atomic<int64_t> calls = 0, failing_call = -1, held = 0;

    bool refuses() { return calls++ == failing_call; }
};

constinit Allocator mappings, objects;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
extern "C" KERF_API void* mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) noexcept {
    if ((flags & MAP_ANONYMOUS) && mappings.refuses()) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    ++mappings.held;
    return reinterpret_cast<void*>(syscall(SYS_mmap, address, size, protection, flags, file, offset));
}

extern "C" KERF_API int munmap(void* address, size_t size) noexcept {
    --mappings.held;
    return static_cast<int>(syscall(SYS_munmap, address, size));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)

void* operator new(size_t size) {
    void* memory = objects.refuses() ? nullptr : std::malloc(std::max<size_t>(size, 1));
    if (!memory) throw std::bad_alloc();
    ++objects.held;
    return memory;
}

void operator delete(void* memory) noexcept {
    if (memory) --objects.held;
    std::free(memory);
}

void operator delete(void* memory, size_t /*size*/) noexcept { operator delete(memory); }

namespace kerf::test {
namespace {

// Opens a model, has two turns, and frees everything.
kerf_status converse(const char* path) {
    const kerf_model_options on_cpu{
        .size = sizeof on_cpu, .devices = "cpu", .context = 256, .threads = 3, .parallel = 1};
    const kerf_reply_options briefly{.size = sizeof briefly, .max_tokens = 2};
    const kerf_message message{.size = sizeof message, .text = "Hi"};
    kerf_model* model = nullptr;
    kerf_chat* chat = nullptr;
    kerf_status status = kerf_model_open(path, &on_cpu, &model);
    if (status == KERF_OK) status = kerf_chat_new(model, nullptr, &chat);
    for (int turn = 0; turn < 2; ++turn) {
        if (status == KERF_OK) status = kerf_chat_add(chat, &message);
        if (status == KERF_OK) status = kerf_chat_reply(chat, &briefly, nullptr);
    }
    kerf_chat_free(chat);
    kerf_model_free(model);
    return status;
}

// Fails each of a conversation's allocations, one in each run. Returns how many runs that ended.
int fail_in_turn(Allocator& allocator, const std::string& path) {
    EXPECT_EQ(converse(path.c_str()), KERF_OK) << kerf_last_error();  // what is made once for the process now exists
    int ended = 0;
    for (int64_t failing = 0;; ++failing) {
        const int64_t held_mappings = mappings.held, held_objects = objects.held;
        allocator.calls = 0;
        allocator.failing_call = failing;
        const kerf_status status = converse(path.c_str());
        allocator.failing_call = -1;
        const int64_t calls = allocator.calls;
        const std::pair leaked{mappings.held - held_mappings, objects.held - held_objects};

        EXPECT_EQ(leaked, decltype(leaked)()) << "allocation " << failing;
        // Some callers can do without: a stable sort, or a stream that reads the system's figures.
        EXPECT_TRUE(status == KERF_OUT_OF_MEMORY || status == KERF_OK) << failing << ": " << kerf_last_error();
        ended += status == KERF_OUT_OF_MEMORY;
        if (calls <= failing || ::testing::Test::HasFailure()) return ended;
    }
}

TEST(Allocation, FailingAnyOfTheDevicesIsAStatusAndLeaksNothing) {
    for (const char* fixture : {"llama", "qwen3_next", "gpt_oss"}) {
        const int ended = fail_in_turn(mappings, ChatModel(fixture).path());
        EXPECT_GT(ended, 4) << fixture;
        // A snapshot that cannot be allocated is skipped.
        EXPECT_EQ(ended < mappings.calls, std::string_view(fixture) != "llama") << fixture;
    }
}

TEST(Allocation, FailingOneOnTheHeapIsAStatusAndLeaksNothing) {
    EXPECT_GT(fail_in_turn(objects, ScriptedModel().path()), 100);
}

}  // namespace
}  // namespace kerf::test
