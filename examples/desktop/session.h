// A chat that works on a thread of its own, so that a window never waits for the model.
#pragma once

#include <kerf.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

struct Turn {
    std::string question, reasoning, answer;
};

// All that the window shows.
struct View {
    std::vector<Turn> turns;
    std::string status;
    float progress = -1;  // from 0 to 1 while there is any to show
    bool busy = false, loaded = false;
};

// Call it from one thread, and `send` and `clear` only while it is loaded and not busy.
class Session {
public:
    explicit Session(const std::string& model);
    ~Session();

    View view() const;
    void send(const std::string& question);
    void stop() { kerf_cancel_set(cancel_.get(), true); }
    void clear();

private:
    template <class Handle>
    using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

    // `work` gives the text for the status line.
    void start(std::function<std::string()> work);
    void change(const std::function<void(View&)>& edit);
    std::string load(const std::string& name);
    std::string answer(const std::string& question);

    static void on_progress(kerf_stage stage, uint64_t done, uint64_t total, void* self);
    template <std::string Turn::*Part>
    static bool on_text(const char* text, size_t size, void* self);

    Owned<kerf_cancel> cancel_{nullptr, kerf_cancel_free};
    Owned<kerf_model> model_{nullptr, kerf_model_free};
    Owned<kerf_chat> chat_{nullptr, kerf_chat_free};
    mutable std::mutex mutex_;
    View view_;
    std::thread worker_;
};
