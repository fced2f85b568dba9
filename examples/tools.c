/* Lets a model call two functions until it can answer: tools MODEL QUESTION
 *
 * The model must be one that was made for tools, such as a Qwen or GPT-OSS. Try "Roll two dice, and tell me the time".
 */
#include <kerf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_ROUNDS = 8 };

static const char TOOLS[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"current_time\", \"description\": \"The local date and "
    "time\"}},"
    " {\"type\": \"function\", \"function\": {\"name\": \"roll_die\", \"description\": \"Rolls a six-sided die\"}}]";

struct loop {
    kerf_chat* chat;
    kerf_status status;
};

static bool show(const char* text, size_t size, void* user) {
    (void)user;
    return fwrite(text, 1, size, stdout) == size && !fflush(stdout);
}

/* The name and the arguments are the model's words: check them like any input. Here no tool takes arguments. */
static void call_tool(const char* name, const char* arguments, void* user) {
    struct loop* loop = user;
    char result[64] = "There is no such tool.";
    const time_t now = time(NULL);
    if (strcmp(name, "current_time") == 0) strftime(result, sizeof result, "%Y-%m-%d %H:%M", localtime(&now));
    if (strcmp(name, "roll_die") == 0) snprintf(result, sizeof result, "%d", 1 + rand() % 6);
    fprintf(stderr, "[%s %s: %s]\n", name, arguments, result);
    const kerf_message message = {.size = sizeof message, .role = "tool", .text = result};
    if (loop->status == KERF_OK) loop->status = kerf_chat_add(loop->chat, &message);
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    srand((unsigned)time(NULL));
    kerf_model* model = NULL;
    struct loop loop = {NULL, kerf_model_open(argv[1], NULL, &model)};
    const kerf_chat_options with_tools = {.size = sizeof with_tools, .tools = TOOLS};
    const kerf_message question = {.size = sizeof question, .text = argv[2]};
    if (loop.status == KERF_OK) loop.status = kerf_chat_new(model, &with_tools, &loop.chat);
    if (loop.status == KERF_OK) loop.status = kerf_chat_add(loop.chat, &question);

    const kerf_reply_options options = {
        .size = sizeof options, .on_answer = show, .on_tool_call = call_tool, .user = &loop};
    kerf_reply_info info = {.size = sizeof info, .finish = KERF_FINISH_TOOL_CALLS};
    for (int round = 0; round < MAX_ROUNDS && loop.status == KERF_OK && info.finish == KERF_FINISH_TOOL_CALLS;
         ++round) {
        const kerf_status status = kerf_chat_reply(loop.chat, &options, &info);
        if (status != KERF_OK) loop.status = status;
    }
    putchar('\n');
    const bool answered = loop.status == KERF_OK && info.finish != KERF_FINISH_TOOL_CALLS;
    if (!answered)
        fprintf(stderr, "%s\n", loop.status == KERF_OK ? "the model keeps calling tools" : kerf_last_error());
    kerf_chat_free(loop.chat);
    kerf_model_free(model);
    return !answered;
}
