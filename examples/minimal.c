/* Asks a model one question: minimal MODEL QUESTION */
#include <kerf.h>
#include <stdio.h>

static bool show(const char* text, size_t size, void* out) {
    return fwrite(text, 1, size, out) == size && !fflush(out);
}

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    kerf_model* model = NULL;
    kerf_chat* chat = NULL;
    kerf_status status = kerf_model_open(argv[1], NULL, &model);
    if (status == KERF_OK) status = kerf_chat_new(model, NULL, &chat);
    if (status == KERF_OK) status = kerf_chat_send(chat, argv[2], show, stdout);
    putchar('\n');
    if (status != KERF_OK) fprintf(stderr, "%s\n", kerf_last_error());
    kerf_chat_free(chat);
    kerf_model_free(model);
    return status != KERF_OK;
}
