#include "cli/foreign_flags.h"

#include <algorithm>

#include "base/text.h"

namespace kerf::cli {
namespace {

struct Hint {
    std::string_view vllm, llama_cpp;  // spellings, separated by spaces
    std::string_view advice;
    std::string_view ollama;
};

constexpr Hint kHints[] = {
    {"--tensor-parallel-size -tp --device", "--device -dev --main-gpu -mg",
     "kerf takes the devices by name, such as --devices cuda:0,cuda:1; `kerf devices` lists them"},
    {"--pipeline-parallel-size -pp", "-sm", "kerf's is --split-mode layer, with --devices such as cuda:0,cuda:1"},
    {"", "--tensor-split -ts", "kerf's is --split, such as --split 3,1"},
    {"--cpu-offload-gb", "-ngl --n-gpu-layers --gpu-layers --cpu-moe --n-cpu-moe --override-tensor -ot",
     "kerf places the layers itself: with --devices cuda:0,cpu the CPU gets what the card cannot hold, and --memory "
     "sets their budgets"},
    {"--gpu-memory-utilization", "", "kerf takes a size, such as --memory 20G, and by default what is free"},
    {"--max-model-len", "--ctx-size -c", "kerf's is --ctx N, in tokens per sequence"},
    {"--max-num-seqs", "-np", "kerf's is --parallel N"},
    {"--quantization -q", "",
     "kerf reads the format from the checkpoint; --quantize fp8|int8|int4 quantizes 16-bit weights while loading"},
    {"--dtype", "", "kerf uses the weights as they are stored; --quantize fp8|int8|int4 makes 16-bit ones smaller"},
    {"--kv-cache-dtype", "--cache-type-k -ctk --cache-type-v -ctv", "kerf's is --kv-cache auto|fp8"},
    {"--model", "--model -m --hf-repo -hf",
     "kerf takes the model without a flag: a folder, a .gguf file, or org/name[:QUANT]"},
    {"--enable-auto-tool-choice --tool-call-parser --reasoning-parser", "--jinja --reasoning-format",
     "leave it out: kerf uses the checkpoint's chat template, and tells the format of reasoning and calls from it"},
    {"", "--chat-template-file", "kerf's is --chat-template FILE"},
    {"", "--grammar-file --json-schema-file -jf -j", "kerf's are --grammar FILE and --json-schema FILE"},
    {"", "-l", "kerf's is --logit-bias LIST, such as 15043+2,198-100"},
    {"--enable-lora --lora-modules", "--lora-scaled", "kerf's is --lora PATH[:SCALE]"},
    {"--task --runner", "--embedding --embeddings --pooling",
     "leave it out: the checkpoint states whether it gives embeddings, and how they are pooled"},
    {"--enable-prefix-caching --enable-chunked-prefill", "--cont-batching -cb --cache-reuse --flash-attn -fa",
     "leave it out: kerf always does that"},
    {"--max-num-batched-tokens", "--batch-size -b --ubatch-size -ub",
     "leave it out: kerf sizes its steps to the memory, as `kerf plan` shows"},
    {"--speculative-config --speculative-model", "--model-draft -md --spec-type --hf-repo-draft -hfd",
     "kerf drafts by default; --draft auto|off|lookup|mtp|MODEL chooses how"},
    {"--num-speculative-tokens", "--draft-max --draft-n --spec-draft-n-max", "kerf's is --draft-tokens N"},
    {"--trust-remote-code", "", "leave it out: kerf never runs a checkpoint's code"},
    {"--download-dir", "", "kerf downloads to the Hugging Face cache, which HF_HOME moves"},
    {"--allowed-origins", "", "`kerf serve` takes --cors-origin ORIGIN"},
    {"", "--alias -a", "`kerf serve` takes --served-model-name NAME"},
    {"", "--n-predict --predict", "kerf's is -n"},
    {"", "--system-prompt -sys", "kerf's is --system TEXT"},
    {"", "--reasoning-budget", "kerf's are --think-budget N and --think off"},
    {"", "--prompt -p", "`kerf run` takes the prompt without a flag, after the model"},
    {"", "--interactive -i --conversation -cnv", "`kerf chat MODEL` holds a conversation"},
    {"", "--no-conversation -no-cnv", "`kerf run MODEL PROMPT` gives one reply, and with --raw uses no template"},
    {"", "--context-shift --keep", "kerf's is --overflow drop, which keeps the system message and the newest turns"},
    {"", "--prompt-cache", "/save FILE in a chat keeps what was computed, and --load FILE goes on from it"},
    {"", "--color -co --simple-io", "kerf renders Markdown on a terminal, unless given --plain"},
    {.advice = "kerf's is --plain", .ollama = "--nowordwrap"},
    {.advice = "leave it out: every reply ends with its speeds, on stderr", .ollama = "--verbose"},
    {.advice = "kerf's are --json-object and --json-schema FILE", .ollama = "--format"},
    {.advice = "`kerf run` writes the reasoning to stderr, and --think off turns it off", .ollama = "--hidethinking"},
    {.advice = "a model stays loaded as long as its command runs, or until `kerf serve --idle-unload SECONDS` frees it",
     .ollama = "--keepalive"},
};

std::optional<std::string> hint_for(std::string_view flag, const std::vector<DeclaredFlag>& own) {
    std::string spelling(flag);
    std::ranges::replace(spelling, '_', '-');  // both programs take either
    const auto among = [&](std::string_view list) { return std::ranges::count(split(list, ' '), spelling) > 0; };
    if (!spelling.starts_with('-')) return std::nullopt;
    for (const DeclaredFlag& declared : own)
        if (std::ranges::count(declared.names, flag) > 0) return std::nullopt;
    for (const Hint& hint : kHints) {
        std::vector<std::string> owners;
        if (among(hint.vllm)) owners.emplace_back("vLLM");
        if (among(hint.llama_cpp)) owners.emplace_back("llama.cpp");
        if (among(hint.ollama)) owners.emplace_back("Ollama");
        if (!owners.empty()) return text("{} is a flag of {}; {}", flag, join(owners, " and "), hint.advice);
    }
    return std::nullopt;
}

}  // namespace

std::optional<std::string> foreign_flag_hint(const std::vector<std::string>& arguments,
                                             const std::vector<DeclaredFlag>& own) {
    for (const std::string_view argument : arguments) {
        if (argument == "--") break;
        if (auto hint = hint_for(argument.substr(0, argument.find('=')), own)) return hint;
    }
    return std::nullopt;
}

}  // namespace kerf::cli
