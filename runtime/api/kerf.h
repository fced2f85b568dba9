/* kerf: language models inside your program. This is the whole interface, in C99.
 *
 * Errors   A function that can fail returns a status, and kerf_last_error() then says what, where and what to try.
 *          The library never aborts or prints, and leaves no signal handler installed.
 * Structs  Zero a struct, and set its `size` to its sizeof. Zero in any other field means the default, and a NULL
 *          pointer to options means all defaults. Later releases only add fields at the end, so a program keeps working
 *          with a newer library. An older library refuses a field that it does not know unless that is zero.
 *          A struct without a `size` never grows.
 * Text     All text is UTF-8. The library copies what it needs of your strings before it returns.
 * Threads  Any number of threads may use a model. Their replies are computed together, in one batch, and a slow
 *          callback holds up no other. A chat is for one thread at a time.
 *          Callbacks run before the call returns, one at a time, and but for on_progress on the calling thread.
 *          They must not throw, longjmp, or free what the call is using.
 * Enums    Later releases may add values.
 *
 * The shortest program calls kerf_model_open, kerf_chat_new and kerf_chat_send.
 */
#ifndef KERF_H
#define KERF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KERF_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kerf_status {
    KERF_OK = 0,
    KERF_INVALID_ARGUMENT = 1,
    KERF_NOT_FOUND = 2,
    KERF_BAD_FILE = 3,    /* damaged, cut short or contradicting itself */
    KERF_UNSUPPORTED = 4, /* well formed, but not something that this release runs */
    KERF_OUT_OF_MEMORY = 5,
    KERF_CONTEXT_FULL = 6,
    KERF_IO_ERROR = 7,
    KERF_NETWORK_ERROR = 8,
    KERF_DEVICE_ERROR = 9,
    KERF_CANCELLED = 10,
    KERF_INTERNAL_ERROR = 11 /* a bug of kerf's */
} kerf_status;

/* Such as "0.1.0". */
KERF_API const char* kerf_version(void);

/* The message of this thread's last failure. It is never NULL, and lasts until the thread's next failure. */
KERF_API const char* kerf_last_error(void);

/* ---- Cancelling ---- */

/* A flag that long calls watch. While it is set they return KERF_CANCELLED, also if they begin later. */
typedef struct kerf_cancel kerf_cancel;

KERF_API kerf_status kerf_cancel_new(kerf_cancel** cancel);
KERF_API void kerf_cancel_free(kerf_cancel* cancel); /* Like every _free, it takes NULL too. */

/* Safe from any thread, and in a signal handler. */
KERF_API void kerf_cancel_set(kerf_cancel* cancel, bool cancelled);

/* ---- Devices ---- */

typedef struct kerf_device {
    size_t size;
    const char* name;     /* "cuda:0" or "cpu" */
    const char* model;    /* "NVIDIA GeForce RTX 3090" */
    const char* unusable; /* why kerf cannot use it, and the remedy; NULL if it can */
    uint64_t free_bytes, total_bytes;
} kerf_device;

/* Calls `visit` for each GPU and then for the CPU. The device lasts for that call. */
KERF_API kerf_status kerf_list_devices(void (*visit)(const kerf_device* device, void* user), void* user);

/* ---- Models ---- */

typedef struct kerf_model kerf_model;

typedef enum kerf_stage {
    KERF_STAGE_DOWNLOAD = 0, /* bytes of all files together, from what an earlier attempt has left */
    KERF_STAGE_LOAD = 1,     /* bytes of weights; this may come from another thread */
    KERF_STAGE_PROMPT = 2,   /* tokens */
    KERF_STAGE_EMBED = 3,    /* texts */
    KERF_STAGE_VERIFY = 4    /* bytes of the cached files */
} kerf_stage;

typedef enum kerf_log_level {
    KERF_LOG_NOTE = 0,
    KERF_LOG_WARNING = 1 /* what the user would not expect, such as a smaller context or an idle card */
} kerf_log_level;

typedef void (*kerf_progress_callback)(kerf_stage stage, uint64_t done, uint64_t total, void* user);

/* The strings take what the command line's options of the same names take. */
typedef struct kerf_model_options {
    size_t size;
    const char* devices;    /* "auto", "cpu", "cuda:0,cuda:1" */
    const uint64_t* memory; /* budgets in bytes for the devices, in order; by default what is free, less a margin */
    size_t memory_count;
    int32_t context;         /* in tokens; by default 32768, or less if the model or the memory has less */
    int32_t threads;         /* by default one per core */
    const char* quantize;    /* "fp8", "int8" or "int4", for 16-bit weights */
    const char* kv_cache;    /* "auto" or "fp8" */
    const char* expert_rows; /* "auto", "separate" or "interleaved" */
    int64_t snapshot_memory; /* bytes of host memory for prefix reuse; by default up to 4 GiB; negative for none */
    int32_t image_tokens;    /* the most for one image; by default 1024; negative leaves the vision weights out */
    const char* mmproj;      /* the file with a GGUF model's vision weights; by default the one beside it */
    kerf_progress_callback on_progress;
    /* The model keeps this and `user` until it and its chats are freed. Chats call it on their own threads. */
    void (*on_log)(kerf_log_level level, const char* message, void* user);
    void* user;
    const kerf_cancel* cancel;
    const double* split; /* the devices' shares, in order; by default equal if that fits, else by budget */
    size_t split_count;
    const char* split_mode; /* "tensor" or "layer" */
    int32_t parallel;       /* replies that are computed at once; by default 4, or fewer if memory is short */
    /* The cache that all chats share, in tokens: at least `context`. By default one context, or if `parallel` is set,
     * what fits up to one for each. */
    int32_t cache_tokens;
    const char* activations;   /* "auto", "8" or "16" */
    const char* chat_template; /* the path of a Jinja template, to use in place of the checkpoint's */
    const char* lora;          /* an adapter's path or name, with an optional ":SCALE" */
    const char* draft;         /* "auto", "off", "lookup", "mtp", or the name of a drafter */
    int32_t draft_tokens;      /* in a round; by default it follows the acceptance and the load */
    bool verify; /* a download or an opening first asks the hub, and fetches what is damaged or has changed */
    /* These three are by default the environment's: HF_HUB_OFFLINE, HF_HUB_CACHE or HF_HOME, and HF_TOKEN. */
    bool offline;          /* use the cache alone */
    const char* hub_cache; /* the folder of Hugging Face's cache */
    const char* hub_token; /* "" for none */
} kerf_model_options;

typedef struct kerf_model_info {
    size_t size;
    int32_t context;      /* in tokens */
    int32_t vocabulary;   /* the number of logits */
    uint64_t memory;      /* bytes, on all devices together */
    int32_t image_tokens; /* the most for one image; 0 if the model takes none */
    char devices[132];    /* as the option of that name takes them */
    int64_t cache_tokens; /* this and `parallel` as they were planned */
    int32_t parallel;
    int32_t trained_context; /* the most that `context` may be */
    char name[128], architecture[32];
    char quantization[32];            /* "Q4_K_M", "gptq 4-bit", "BF16" */
    bool chats, takes_tools, reasons; /* as its chat template tells */
    bool has_draft_head;              /* for `draft` = "mtp" */
    int32_t embedding_dimensions;     /* 0 for a model that writes text */
} kerf_model_info;

/* `name` is a checkpoint folder, a .gguf file, "org/name[@REVISION][:QUANT]" on Hugging Face, or "ollama:NAME[:TAG]".
 * This downloads what the cache lacks, and takes all device memory that the model will ever need. On failure *model is
 * NULL. */
KERF_API kerf_status kerf_model_open(const char* name, const kerf_model_options* options, kerf_model** model);

/* The memory is returned once the model's chats are freed too. */
KERF_API void kerf_model_free(kerf_model* model);

KERF_API kerf_status kerf_model_get_info(const kerf_model* model, kerf_model_info* info);

/* What kerf_model_open would do, without allocating, and from the files' headers if they have yet to be downloaded. If
 * that does not fit, this fills in `info` all the same, and returns KERF_OUT_OF_MEMORY with a message that says what
 * would. */
KERF_API kerf_status kerf_model_plan(const char* name, const kerf_model_options* options, kerf_model_info* info);

/* ---- Models on disk ---- */

/* Downloads all that kerf_model_open would with these options, adapter and drafter too. A cancelled one is resumed. */
KERF_API kerf_status kerf_model_download(const char* name, const kerf_model_options* options);

typedef struct kerf_model_files {
    size_t size;
    const char* name;
    const char* path; /* NULL unless all of the model is on disk */
    uint64_t bytes, bytes_to_download;
} kerf_model_files;

typedef void (*kerf_files_callback)(const kerf_model_files* files, void* user); /* `files` lasts for this call */

/* Calls `visit` once, for the files of `name` alone. It asks the hub only if they are not on disk. */
KERF_API kerf_status kerf_model_find(const char* name, const kerf_model_options* options, kerf_files_callback visit,
                                     void* user);

/* Calls `visit` for each model that kerf can run in Hugging Face's cache and in Ollama's store. */
KERF_API kerf_status kerf_list_models(const kerf_model_options* options, kerf_files_callback visit, void* user);

/* Deletes a model from Hugging Face's cache. One that is open goes on working. */
KERF_API kerf_status kerf_model_remove(const char* name, const kerf_model_options* options);

/* ---- Replies ---- */

/* The steps apply in the order of the fields, and zero turns one off. */
typedef struct kerf_sampling {
    size_t size;
    float repeat_penalty;                      /* divides the logits of tokens in the prompt or the reply */
    float presence_penalty, frequency_penalty; /* are subtracted from those of tokens in the reply */
    float temperature;                         /* 0 takes the likeliest token */
    int32_t top_k;
    float top_p, min_p;
    uint32_t seed;         /* 0 draws a new one for each reply */
    int64_t repeat_last_n; /* repeat_penalty covers only this many of the latest tokens; 0 covers all */
} kerf_sampling;

/* The checkpoint's own settings, as a start for changes. */
KERF_API kerf_status kerf_model_get_sampling(const kerf_model* model, kerf_sampling* sampling);

/* Gets `size` bytes of whole characters, and a NUL after them. Returning false cancels the reply. */
typedef bool (*kerf_text_callback)(const char* text, size_t size, void* user);

typedef struct kerf_token_bias {
    int32_t token;
    float bias; /* from -100, which bans the token, to 100; it is added to the logit after the penalties */
} kerf_token_bias;

typedef struct kerf_token_logprob {
    int32_t token;
    float logprob; /* in the model's own distribution, before penalties, temperature and filters */
} kerf_token_logprob;

typedef struct kerf_reply_options {
    size_t size;
    const kerf_sampling* sampling; /* by default the checkpoint's */
    int32_t max_tokens;            /* by default no limit */
    int32_t think_budget;          /* tokens of reasoning, after which the model must answer; by default no limit */
    const char* const* stop;       /* texts of the answer before which the reply ends */
    size_t stop_count;
    kerf_text_callback on_answer, on_reasoning;
    /* Called for each call, once the whole reply is in the history, and only if it ended by itself. The arguments are
     * a JSON object: {"unparsed": TEXT} if the model wrote something else. It may use the chat and the model: usually,
     * to kerf_chat_add the result. */
    void (*on_tool_call)(const char* name, const char* arguments, void* user);
    kerf_progress_callback on_progress;
    void* user;
    const kerf_cancel* cancel;
    /* One of these three may hold the answer, from where the reasoning ends. A reply that ends by itself then fits. */
    const char* json_schema; /* the text of a JSON Schema */
    const char* grammar;     /* EBNF, with a rule named root */
    bool json_object;        /* any JSON object */
    bool one_tool_call;      /* at most one call in a reply */
    /* "auto" (the default), "none" to hide the tools, "required" for calls and no answer, or the name of the one tool
     * to call. A tool that has "strict": true is always called with arguments that fit its parameters. */
    const char* tool_choice;
    const kerf_token_bias* logit_bias; /* for up to 1024 tokens */
    size_t logit_bias_count;
    int32_t top_logprobs; /* 0 to 20 */
    /* Called for each token that is drawn, markup too, with the `top_logprobs` likeliest in its place. */
    void (*on_token)(const kerf_token_logprob* drawn, const kerf_token_logprob* top, size_t top_count, void* user);
} kerf_reply_options;

typedef enum kerf_finish {
    KERF_FINISH_INTERRUPTED = 0, /* the status says why */
    KERF_FINISH_STOP = 1,        /* the model ended it, or a stop text did */
    KERF_FINISH_TOOL_CALLS = 2,  /* the model waits for results */
    KERF_FINISH_LENGTH = 3       /* max_tokens */
} kerf_finish;

typedef struct kerf_reply_info {
    size_t size;
    int32_t finish; /* a kerf_finish */
    int32_t prompt_tokens;
    int32_t reused_tokens; /* those of the prompt that were not computed again */
    int32_t reply_tokens;
    double prompt_seconds, reply_seconds;
    int32_t drafted_tokens, accepted_tokens; /* the guesses that were verified, and those that the reply took */
    int64_t dropped_messages;                /* the oldest, which `overflow` has left out of the prompt */
} kerf_reply_info;

/* Continues `prompt` as it is, with no chat template. All text goes to on_answer. `info` may be NULL. */
KERF_API kerf_status kerf_complete(kerf_model* model, const char* prompt, const kerf_reply_options* options,
                                   kerf_reply_info* info);

/* ---- Chats ---- */

typedef struct kerf_chat kerf_chat;

typedef struct kerf_chat_options {
    size_t size;
    const char* system;    /* the first message */
    const char* tools;     /* JSON, as "tools" in a request to OpenAI */
    const char* think;     /* "off", "on", "low", "medium" or "high"; by default what the template does */
    const char* variables; /* a JSON object of further variables for the chat template */
    /* When the chat outgrows the context: "refuse" (the default), or "drop", with which a prompt leaves out the oldest
     * turns. The history keeps them. */
    const char* overflow;
} kerf_chat_options;

/* The bytes of a PNG, JPEG, WebP or GIF file. */
typedef struct kerf_image {
    const void* bytes;
    size_t byte_count;
} kerf_image;

typedef struct kerf_message {
    size_t size;
    const char* role; /* "user" (the default), "assistant", "system", or "tool" for results, in the calls' order */
    const char* text; /* the spelling of a special token stays text */
    const kerf_image* images; /* they come before the text; the history holds them as data URLs */
    size_t image_count;
} kerf_message;

/* A chat holds only its messages, so it is cheap, and a model may have any number. On failure *chat is NULL. */
KERF_API kerf_status kerf_chat_new(kerf_model* model, const kerf_chat_options* options, kerf_chat** chat);
KERF_API void kerf_chat_free(kerf_chat* chat);

KERF_API kerf_status kerf_chat_add(kerf_chat* chat, const kerf_message* message);

/* Generates the assistant's next message, and adds it to the history. `info` may be NULL. With KERF_CANCELLED and
 * KERF_CONTEXT_FULL the history keeps as much of the reply as there is. Any other failure leaves it as it was. */
KERF_API kerf_status kerf_chat_reply(kerf_chat* chat, const kerf_reply_options* options, kerf_reply_info* info);

/* The same, but goes on with the last message, which is the assistant's: one that was cut off, or that you have begun
 * with kerf_chat_add. The callbacks get what is new. */
KERF_API kerf_status kerf_chat_continue(kerf_chat* chat, const kerf_reply_options* options, kerf_reply_info* info);

/* The tokens of the prompt that kerf_chat_reply would read now, even if they would not fit. It runs no model. */
KERF_API kerf_status kerf_chat_count_tokens(kerf_chat* chat, size_t* count);

/* Adds a message of the user's and replies with the default options. If no reply begins, the message is not kept. */
KERF_API kerf_status kerf_chat_send(kerf_chat* chat, const char* text, kerf_text_callback on_answer, void* user);

/* Removes the last message if it is the assistant's, so that kerf_chat_reply gives another. */
KERF_API kerf_status kerf_chat_drop_reply(kerf_chat* chat);

/* The history as JSON, like "messages" in a request to OpenAI, except that the calls which kerf adds have objects for
 * arguments. Setting takes either form. The text lasts until the next call with this chat.
 * After setting it, the next reply computes only what follows the last turn that both histories share. */
KERF_API kerf_status kerf_chat_get_history(kerf_chat* chat, const char** messages);
KERF_API kerf_status kerf_chat_set_history(kerf_chat* chat, const char* messages);

/* The file holds the history, the chat's options, and what the model has computed for them. Every later release loads
 * it, but only for the same model: another is KERF_INVALID_ARGUMENT. If the computed part does not suit the device or
 * the release, loading logs that, and the next reply computes it again. Saving replaces only a saved chat,
 * and a chat in which nothing has been said replaces only the file that it last loaded or saved.
 * `cancel` may be NULL. */
KERF_API kerf_status kerf_chat_save(kerf_chat* chat, const char* path, const kerf_cancel* cancel);
KERF_API kerf_status kerf_chat_load(kerf_chat* chat, const char* path, const kerf_cancel* cancel);

/* ---- Embeddings ---- */

typedef struct kerf_embed_options {
    size_t size;
    const char* prompt_name; /* one of the checkpoint's prompts, such as "query", to put before each text */
    int32_t dimensions;      /* keeps the first so many; by default all `embedding_dimensions` */
    kerf_progress_callback on_progress;
    void* user;
    const kerf_cancel* cancel;
} kerf_embed_options;

/* Writes a vector for each text, one after another, pooled and normalized as the checkpoint states. `vectors` has room
 * for `capacity` floats. A model that was not made for this is KERF_UNSUPPORTED, and a text that is too long is
 * KERF_CONTEXT_FULL before any is computed. */
KERF_API kerf_status kerf_embed(kerf_model* model, const char* const* texts, size_t count,
                                const kerf_embed_options* options, float* vectors, size_t capacity);

/* ---- Tokens ---- */

/* Sets *count, and writes as many of the tokens as `capacity` allows. Adds none, and recognises special tokens. */
KERF_API kerf_status kerf_tokenize(const kerf_model* model, const char* text, int32_t* tokens, size_t capacity,
                                   size_t* count);

/* What a token stands for: not always whole characters, and with no NUL after it. It lasts as long as the model. */
KERF_API kerf_status kerf_token_bytes(const kerf_model* model, int32_t token, const char** bytes, size_t* size);

/* The logits of the token that follows `tokens`. `logits` has room for `capacity` floats, at least the vocabulary.
 * What earlier calls have computed is reused, so adding one token costs one step. `cancel` may be NULL. */
KERF_API kerf_status kerf_logits(kerf_model* model, const int32_t* tokens, size_t count, float* logits, size_t capacity,
                                 const kerf_cancel* cancel);

#ifdef __cplusplus
}
#endif

#endif
