"""Trains a tiny Gemma 4 to hold a few conversations, and records what transformers then makes of it.

    python tests/tools/make_gemma_checkpoint.py LLAMA_CPP

LLAMA_CPP is a source tree of llama.cpp, whose converter writes the GGUF file. With the tokenizer and the template that
are already there, tests/data/gemma/ becomes a whole checkpoint. replies.json has the prompts' ids, the greedy replies
and a text's perplexities.
"""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import torch
from make_chat_fixtures import call, say, think, tool
from make_gemma_fixtures import FOLDER, Object, answered, write
from model_fixtures import gemma4
from safetensors.torch import save_file
from transformers import AutoTokenizer, Gemma4Config, Gemma4ForConditionalGeneration

STEPS = 400
MARGIN = 2  # the least lead of a reply's token over the next best, in logits: no kernel's rounding comes near it
TEXT = "The oak is cut with the rip blade, and the ash across the grain. Größe: 锯子 🪚\n\nThe saw is sharp."
WINDOWS = 256, 16  # the contexts in which TEXT is scored

USER, TOOLS = say("user", "Cut the oak."), [tool("cut", "", [], blade={"type": "string"})]
CALL = think("", "The rip blade.", tool_calls=[call("cut", blade="rip", depth=2)])
THOUGHT = "<|channel>thought\nThe rip blade.\n<channel|>"
# Each request, with the reply that is taught.
LESSONS: dict[str, tuple[Object, str]] = {
    "question": ({"messages": [USER]}, "With a saw: 锯子 🪚<turn|>"),
    "instructed": ({"messages": [say("system", "Be brief."), USER]}, "Done.<turn|>"),
    "thinking": ({"messages": [USER], "enable_thinking": True}, THOUGHT + "Along the grain.<turn|>"),
    "call": (
        {"messages": [USER], "tools": TOOLS, "enable_thinking": True},
        THOUGHT + '<|tool_call>call:cut{blade:<|"|>rip<|"|>,depth:2}<tool_call|><|tool_response>',
    ),
    "result": (
        {"messages": [USER, answered(CALL, ("cut", "ok"))], "tools": TOOLS, "enable_thinking": True},
        "It is cut.<turn|>",
    ),
}


def write_configs(vocabulary: Object) -> None:
    """In the form of Google's, whose generation config alone lists every stop token."""
    stops = [vocabulary[token] for token in ("<eos>", "<turn|>", "<|tool_response>")]
    sizes = {"vocab_size": len(vocabulary), "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    heads = {"global_head_dim": 32, "num_global_key_value_heads": 1, "use_bidirectional_attention": "vision"}
    unset = dict.fromkeys(["num_experts", "top_k_experts", "expert_intermediate_size"])
    text = gemma4(**sizes, **heads, **unset, enable_moe_block=False, final_logit_softcapping=30.0, rms_norm_eps=1e-6)
    wrapper = {"architectures": ["Gemma4ForConditionalGeneration"], "model_type": "gemma4", "eos_token_id": stops[:2]}
    write("config.json", wrapper | {"text_config": text, "vision_config": None, "audio_config": None})
    write("generation_config.json", {"eos_token_id": stops, "do_sample": True, "top_k": 64, "top_p": 0.95})
    tokens = {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "pad", "unk", "mask")}
    write("tokenizer_config.json", {"tokenizer_class": "GemmaTokenizer"} | tokens)


def prompt_of(tokenizer: Any, messages: list[Object], **options: Any) -> list[int]:
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]


def log_probabilities(model: Any, prompt: list[int], rest: list[int]) -> torch.Tensor:
    """[len(rest), vocabulary]: the model's predictions for the tokens that follow the prompt."""
    logits = model(torch.tensor([prompt + rest[:-1]]), use_cache=False).logits[0]
    return logits[len(prompt) - 1 :].double().log_softmax(-1)


def loss_of(model: Any, prompt: list[int], rest: list[int]) -> torch.Tensor:
    return -log_probabilities(model, prompt, rest)[range(len(rest)), rest].sum()


def train(examples: list[tuple[list[int], list[int]]]) -> None:
    torch.manual_seed(0)
    model = Gemma4ForConditionalGeneration(Gemma4Config.from_pretrained(FOLDER))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.stack([loss_of(model, *example) for example in examples]).sum().backward()
        optimizer.step()
    tensors = {name: tensor.bfloat16() for name, tensor in model.state_dict().items() if name != "lm_head.weight"}
    save_file(tensors, FOLDER / "model.safetensors", {"format": "pt"})


def greedy_reply(model: Any, prompt: list[int]) -> list[int]:
    reply = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=99)[0, len(prompt) :].tolist()
    best, second = log_probabilities(model, prompt, reply).topk(2).values.T
    assert (best - second).min() > MARGIN
    return reply


def perplexity(model: Any, bos: int, tokens: list[int], window: int) -> float:
    losses = (loss_of(model, [bos], tokens[at : at + window]).item() for at in range(0, len(tokens), window))
    return math.exp(sum(losses) / len(tokens))


def convert() -> None:
    import conversion
    import gguf

    converter = conversion.get_model_class("Gemma4ForConditionalGeneration")
    converter(FOLDER, gguf.LlamaFileType.MOSTLY_BF16, FOLDER / "model.gguf").write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_cpp", type=Path)
    llama_cpp = parser.parse_args().llama_cpp
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    torch.set_num_threads(1)

    write_configs(json.loads((FOLDER / "tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"])
    tokenizer = AutoTokenizer.from_pretrained(FOLDER)
    prompts = {name: prompt_of(tokenizer, **given) for name, (given, _) in LESSONS.items()}
    taught = {name: tokenizer.encode(reply, add_special_tokens=False) for name, (_, reply) in LESSONS.items()}
    train([(prompts[name], taught[name]) for name in LESSONS])
    convert()

    model = Gemma4ForConditionalGeneration.from_pretrained(FOLDER, dtype=torch.float32).requires_grad_(False)
    recorded: Object = {}
    for name, (given, _) in LESSONS.items():
        reply = greedy_reply(model, prompts[name])
        assert reply == taught[name], tokenizer.decode(reply)
        variables = {"enable_thinking": given.get("enable_thinking", False)}
        request = {"messages": given["messages"], "tools": given.get("tools"), "chat_template_kwargs": variables}
        recorded[name] = {"request": request, "prompt": prompts[name], "reply": reply, "text": tokenizer.decode(reply)}
    tokens = tokenizer.encode(TEXT, add_special_tokens=False)
    scores = {str(window): perplexity(model, tokenizer.bos_token_id, tokens, window) for window in WINDOWS}
    write("replies.json", recorded | {"scored": {"text": TEXT, "tokens": len(tokens), "perplexity": scores}})


if __name__ == "__main__":
    main()
