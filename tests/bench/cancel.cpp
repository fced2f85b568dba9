// How long the C library takes to return when another thread cancels it in the middle of a long prompt.
//
//   cancel_bench MODEL DEVICES
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <string>
#include <thread>

#include "runtime/api/kerf.h"

namespace {

using Clock = std::chrono::steady_clock;
constexpr int kTries = 8, kPromptBytes = 24000;

int fail() {
    std::fprintf(stderr, "%s\n", kerf_last_error());
    return 1;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3) {
        std::fprintf(stderr, "usage: cancel_bench MODEL DEVICES\n");
        return 2;
    }
    const kerf_model_options load{.size = sizeof load, .devices = argv[2], .context = 32768};
    kerf_model* model = nullptr;
    if (kerf_model_open(argv[1], &load, &model) != KERF_OK) return fail();
    const std::unique_ptr<kerf_model, decltype(&kerf_model_free)> owned_model(model, kerf_model_free);
    kerf_cancel* cancel = nullptr;
    if (kerf_cancel_new(&cancel) != KERF_OK) return fail();
    const std::unique_ptr<kerf_cancel, decltype(&kerf_cancel_free)> owned_cancel(cancel, kerf_cancel_free);

    std::chrono::duration<double, std::milli> longest{0};
    for (int attempt = 0; attempt < kTries; ++attempt) {
        // Digits are a token each, and no two prompts share a prefix.
        const std::string prompt(kPromptBytes, static_cast<char>('0' + attempt));
        const kerf_reply_options options{.size = sizeof options, .max_tokens = 1, .cancel = cancel};
        kerf_cancel_set(cancel, false);
        Clock::time_point asked;
        std::thread other([&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(100 + 37 * attempt));
            asked = Clock::now();
            kerf_cancel_set(cancel, true);
        });
        const kerf_status status = kerf_complete(model, prompt.c_str(), &options, nullptr);
        const Clock::time_point returned = Clock::now();
        other.join();
        if (status == KERF_OK) std::fprintf(stderr, "the prompt ended before it could be cancelled\n");
        if (status != KERF_CANCELLED) return fail();
        longest = std::max<decltype(longest)>(longest, returned - asked);
    }
    std::printf("the longest of %d waits: %.0f ms\n", kTries, longest.count());
}
