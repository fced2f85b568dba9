/* Titles a chat in the background while its reply streams: titles MODEL QUESTION
 *
 * Each thread has a chat of its own, and the model computes both replies in one batch. The title is asked for once the
 * visible reply has begun, and stderr says how long its first word took, then and with the model idle.
 */
#define _POSIX_C_SOURCE 200809L
#include <kerf.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

struct title {
    kerf_model* model;
    const char *instruction, *question;
    pthread_t thread;
    bool started;
    char text[200], error[400];
    double asked, first_word; /* seconds */
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static bool add_to_title(const char* text, size_t size, void* user) {
    struct title* title = user;
    if (!title->text[0]) title->first_word = now() - title->asked;
    if (strlen(title->text) + size < sizeof title->text) strcat(title->text, text);
    return true;
}

static void* make_title(void* user) {
    struct title* title = user;
    const kerf_chat_options briefly = {.size = sizeof briefly, .system = title->instruction, .think = "off"};
    const kerf_message question = {.size = sizeof question, .text = title->question};
    const kerf_message opening = {.size = sizeof opening, .role = "assistant", .text = "Title: \""};
    const char* const ends[] = {"\"", "\n"};
    const kerf_reply_options options = {.size = sizeof options,
                                        .max_tokens = 16,
                                        .stop = ends,
                                        .stop_count = 2,
                                        .on_answer = add_to_title,
                                        .user = title};

    title->asked = now();
    kerf_chat* chat = NULL;
    kerf_status status = kerf_chat_new(title->model, &briefly, &chat);
    if (status == KERF_OK) status = kerf_chat_add(chat, &question);
    if (status == KERF_OK)
        status = kerf_chat_add(chat, &opening); /* words in its mouth keep a small model to the task */
    if (status == KERF_OK) status = kerf_chat_continue(chat, &options, NULL);
    if (status != KERF_OK) snprintf(title->error, sizeof title->error, "%s", kerf_last_error()); /* this thread's */
    kerf_chat_free(chat);
    return NULL;
}

static bool show(const char* text, size_t size, void* user) {
    struct title* title = user;
    if (!title->started) title->started = pthread_create(&title->thread, NULL, make_title, title) == 0;
    return fwrite(text, 1, size, stdout) == size && !fflush(stdout);
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    kerf_model* model = NULL;
    kerf_chat* chat = NULL;
    kerf_status status = kerf_model_open(argv[1], NULL, &model);
    /* The two instructions begin differently, so that neither prompt finds the other in the cache. */
    struct title beside = {.model = model, .instruction = "Give the question a short title.", .question = argv[2]};
    struct title alone = {.model = model, .instruction = "Write a short title for this.", .question = argv[2]};
    if (status == KERF_OK) status = kerf_chat_new(model, NULL, &chat);
    if (status == KERF_OK) status = kerf_chat_send(chat, argv[2], show, &beside);
    if (beside.started) pthread_join(beside.thread, NULL);

    const char* error = status == KERF_OK ? beside.error : kerf_last_error();
    if (error[0]) {
        fprintf(stderr, "%s\n", error);
    } else {
        printf("\n\nTitle: %s\n", beside.text);
        make_title(&alone);
        fprintf(stderr, "first word of a title: %.2f s beside the reply, %.2f s alone\n", beside.first_word,
                alone.first_word);
    }
    kerf_chat_free(chat);
    kerf_model_free(model);
    return error[0] != '\0';
}
