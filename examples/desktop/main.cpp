// A chat in a window, with Dear ImGui on SDL2: desktop MODEL
#include <SDL.h>
#include <imgui.h>
#include <imgui_impl_opengl3.h>
#include <imgui_stdlib.h>

#if __has_include(<imgui_impl_sdl2.h>)
#include <imgui_impl_sdl2.h>
#else
#include <imgui_impl_sdl.h>
#endif

#include <cstdio>
#include <filesystem>

#include "session.h"

namespace {

constexpr const char* kFont = "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf";

void set_style() {
    ImGuiIO& io = ImGui::GetIO();
    io.IniFilename = nullptr;
    static constexpr ImWchar kRanges[] = {0x20, 0x52f, 0x2000, 0x22ff, 0};  // Latin, Greek, Cyrillic, symbols
    if (std::error_code ignored; std::filesystem::exists(kFont, ignored))
        io.Fonts->AddFontFromFileTTF(kFont, 18, nullptr, kRanges);
    ImGuiStyle& style = ImGui::GetStyle();
    style.WindowPadding = {14, 14};
    style.FramePadding = {10, 6};
    style.ItemSpacing = {8, 10};
    style.FrameRounding = 4;
    style.WindowBorderSize = 0;
    style.Colors[ImGuiCol_WindowBg] = {0.10F, 0.11F, 0.13F, 1};
}

void paragraph(const std::string& text, ImVec4 color) {
    if (text.empty()) return;
    ImGui::PushStyleColor(ImGuiCol_Text, color);
    ImGui::PushTextWrapPos();
    ImGui::TextUnformatted(text.c_str());
    ImGui::PopTextWrapPos();
    ImGui::PopStyleColor();
}

void draw_turns(const View& view) {
    ImGui::BeginChild("turns", {0, -2 * ImGui::GetFrameHeightWithSpacing()});
    for (const Turn& turn : view.turns) {
        paragraph(turn.question, {0.55F, 0.75F, 1, 1});
        paragraph(turn.reasoning, {0.55F, 0.55F, 0.55F, 1});
        paragraph(turn.answer, {0.92F, 0.92F, 0.92F, 1});
        ImGui::Spacing();
    }
    if (ImGui::GetScrollY() >= ImGui::GetScrollMaxY()) ImGui::SetScrollHereY(1);  // follows, unless scrolled back
    ImGui::EndChild();
}

void draw_controls(const View& view, Session& session, std::string& draft) {
    constexpr float kButton = 90;
    const bool ready = view.loaded && !view.busy;
    ImGui::SetNextItemWidth(-2 * (kButton + ImGui::GetStyle().ItemSpacing.x));
    if (!ImGui::IsAnyItemActive() && !ImGui::IsAnyMouseDown() && !ImGui::IsMouseReleased(0))
        ImGui::SetKeyboardFocusHere();
    bool send = ImGui::InputTextWithHint("##draft", "Message", &draft, ImGuiInputTextFlags_EnterReturnsTrue);
    ImGui::SameLine();
    if (ImGui::Button(view.busy ? "Stop" : "Send", {kButton, 0})) {
        if (view.busy) session.stop();
        send = true;
    }
    ImGui::SameLine();
    ImGui::BeginDisabled(!ready);
    if (ImGui::Button("New chat", {kButton, 0})) session.clear();
    ImGui::EndDisabled();
    if (send && ready && !draft.empty()) {
        session.send(draft);
        draft.clear();
    }
    if (view.progress >= 0) return ImGui::ProgressBar(view.progress, {-1, 0}, view.status.c_str());
    paragraph(view.status, {0.55F, 0.55F, 0.55F, 1});
}

void show(SDL_Window* window, const char* model) {
    Session session(model);
    std::string draft;
    for (;;) {
        SDL_Event event;
        for (int got = SDL_WaitEventTimeout(&event, 33); got; got = SDL_PollEvent(&event)) {
            if (event.type == SDL_QUIT) return;
            ImGui_ImplSDL2_ProcessEvent(&event);
        }
        ImGui_ImplOpenGL3_NewFrame();
        ImGui_ImplSDL2_NewFrame();
        ImGui::NewFrame();
        ImGui::SetNextWindowPos({0, 0});
        ImGui::SetNextWindowSize(ImGui::GetIO().DisplaySize);
        ImGui::Begin("chat", nullptr, ImGuiWindowFlags_NoDecoration);
        const View view = session.view();
        draw_turns(view);
        draw_controls(view, session, draft);
        ImGui::End();
        ImGui::Render();
        ImGui_ImplOpenGL3_RenderDrawData(ImGui::GetDrawData());
        SDL_GL_SwapWindow(window);
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) {
        std::fprintf(stderr, "usage: %s MODEL\n", argv[0]);
        return 2;
    }
    SDL_Window* window = SDL_Init(SDL_INIT_VIDEO) != 0
                             ? nullptr
                             : SDL_CreateWindow(argv[1], SDL_WINDOWPOS_CENTERED, SDL_WINDOWPOS_CENTERED, 800, 520,
                                                SDL_WINDOW_OPENGL | SDL_WINDOW_RESIZABLE);
    SDL_GLContext context = window ? SDL_GL_CreateContext(window) : nullptr;
    if (!context) {
        std::fprintf(stderr, "cannot open a window: %s\n", SDL_GetError());
        return 1;
    }
    ImGui::CreateContext();
    set_style();
    ImGui_ImplSDL2_InitForOpenGL(window, context);
    ImGui_ImplOpenGL3_Init();

    show(window, argv[1]);

    ImGui_ImplOpenGL3_Shutdown();
    ImGui_ImplSDL2_Shutdown();
    ImGui::DestroyContext();
    SDL_GL_DeleteContext(context);
    SDL_DestroyWindow(window);
    SDL_Quit();
}
