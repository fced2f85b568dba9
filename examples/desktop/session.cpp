#include "session.h"

#include <cstdio>
#include <new>

Session::Session(const std::string& model) {
    kerf_cancel* cancel = nullptr;
    if (kerf_cancel_new(&cancel) != KERF_OK) throw std::bad_alloc();
    cancel_.reset(cancel);
    start([this, model] { return load(model); });
}

Session::~Session() {
    stop();
    worker_.join();
}

View Session::view() const {
    const std::lock_guard lock(mutex_);
    return view_;
}

void Session::change(const std::function<void(View&)>& edit) {
    const std::lock_guard lock(mutex_);
    edit(view_);
}

void Session::start(std::function<std::string()> work) {
    if (worker_.joinable()) worker_.join();
    kerf_cancel_set(cancel_.get(), false);
    change([](View& view) { view.busy = true; });
    worker_ = std::thread([this, work = std::move(work)] {
        const std::string status = work();
        change([&](View& view) {
            view.status = status;
            view.progress = -1;
            view.busy = false;
            view.loaded = chat_ != nullptr;
        });
    });
}

void Session::send(const std::string& question) {
    change([&](View& view) { view.turns.push_back({question, "", ""}); });
    start([this, question] { return answer(question); });
}

void Session::clear() {
    if (kerf_chat_set_history(chat_.get(), "[]") == KERF_OK) change([](View& view) { view.turns.clear(); });
}

void Session::on_progress(kerf_stage stage, uint64_t done, uint64_t total, void* self) {
    static_cast<Session*>(self)->change([&](View& view) {
        view.status = stage == KERF_STAGE_DOWNLOAD ? "Downloading"
                      : stage == KERF_STAGE_LOAD   ? "Loading"
                      : done < total               ? "Reading"
                                                   : "Replying";
        view.progress = done < total ? static_cast<float>(done) / static_cast<float>(total) : -1;
    });
}

template <std::string Turn::*Part>
bool Session::on_text(const char* text, size_t size, void* self) {
    static_cast<Session*>(self)->change([&](View& view) { (view.turns.back().*Part).append(text, size); });
    return true;
}

std::string Session::load(const std::string& name) {
    kerf_model_options options{};
    options.size = sizeof options;
    options.on_progress = on_progress;
    options.on_log = [](kerf_log_level, const char* message, void*) { std::fprintf(stderr, "%s\n", message); };
    options.user = this;
    options.cancel = cancel_.get();
    kerf_model* model = nullptr;
    if (kerf_model_open(name.c_str(), &options, &model) != KERF_OK) return kerf_last_error();
    model_.reset(model);

    kerf_model_info info{};
    info.size = sizeof info;
    kerf_chat* chat = nullptr;
    if (kerf_model_get_info(model, &info) != KERF_OK || kerf_chat_new(model, nullptr, &chat) != KERF_OK)
        return kerf_last_error();
    chat_.reset(chat);
    return std::string("Ready on ") + info.devices;
}

std::string Session::answer(const std::string& question) {
    kerf_message message{};
    message.size = sizeof message;
    message.text = question.c_str();
    kerf_reply_options options{};
    options.size = sizeof options;
    options.on_answer = on_text<&Turn::answer>;
    options.on_reasoning = on_text<&Turn::reasoning>;
    options.on_progress = on_progress;
    options.user = this;
    options.cancel = cancel_.get();
    kerf_reply_info info{};
    info.size = sizeof info;

    kerf_status status = kerf_chat_add(chat_.get(), &message);
    if (status == KERF_OK) status = kerf_chat_reply(chat_.get(), &options, &info);
    if (status != KERF_OK) return status == KERF_CANCELLED ? "Stopped" : kerf_last_error();
    char line[128];
    std::snprintf(line, sizeof line, "%d tokens in %.1f s; %d of the prompt's %d were reused", info.reply_tokens,
                  info.prompt_seconds + info.reply_seconds, info.reused_tokens, info.prompt_tokens);
    return line;
}
