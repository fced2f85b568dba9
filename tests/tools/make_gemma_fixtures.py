"""Trains a small tokenizer with Gemma 4's settings, and records what transformers makes of it, in tests/data/gemma/.

    python tests/tools/make_gemma_fixtures.py

Part of each script is left out of the training, so that its characters fall back on bytes. The prompts are those of
the chat template in that folder, which was written for the tests.
"""

import json
from pathlib import Path
from typing import Any

from make_chat_fixtures import AGAIN, CUT, MIXED, SYSTEM, TOOLS, TRACE, TURNS, USER, call, say, think
from make_tokenizer_fixtures import TEXTS as COMMON_TEXTS
from tokenizers import Tokenizer, models, trainers
from transformers import GemmaTokenizer

FOLDER = Path(__file__).resolve().parents[1] / "data" / "gemma"

Object = dict[str, Any]

SPECIALS = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", '<|"|>', "<|think|>"] + [
    tag for name in ("turn", "channel", "tool", "tool_call", "tool_response") for tag in (f"<|{name}>", f"<{name}|>")
]
TEXTS = [
    *COMMON_TEXTS,
    "  two before, a mark\u2581within \u2581 \u2581\u2581 and three after   ",
    "<0x41> is no byte, <0xe2><0x96> nor these; <div>\n\n\n\t\t</div> </p>",
    '<bos><|turn>user\n Hi <turn|> \n<|turn>model\n<|tool_call>call:f{a:<|"|> b <|"|>}<tool_call|><|turn <<eos>>',
    "a" * 77 + " " * 77 + "\n" * 9 + "ab" * 9,
]


def answered(message: Object, *results: tuple[str, str]) -> Object:
    return message | {"tool_responses": [{"name": name, "response": response} for name, response in results]}


LOOP = [SYSTEM, USER, answered(think("", "The rip blade.", tool_calls=[CUT]), ("cut", '{"ok": true}'))]
PARALLEL = answered(say("assistant", "", tool_calls=[TRACE, call("rest")]), ("trace", MIXED), ("rest", ""))
CONVERSATIONS: dict[str, Object] = {
    "one question": {"messages": [USER]},
    "thinking": {"messages": [SYSTEM, *TURNS], "enable_thinking": True},
    "mixed scripts": {"messages": [say("system", MIXED), say("user", f"\u3000 {MIXED}\u00a0\n")]},
    "thoughts in the content": {"messages": [USER, say("assistant", "<|channel>a<channel|> b <|channel>c"), AGAIN]},
    "two rounds of calls": {"messages": [*LOOP, PARALLEL], "tools": TOOLS},
    "after a tool loop": {"messages": [*LOOP, think("Cut.", "It worked."), AGAIN], "tools": TOOLS[:1]},
}


def train() -> GemmaTokenizer:
    learner = Tokenizer(models.BPE())
    learner.normalizer = GemmaTokenizer().backend_tokenizer.normalizer
    lines = [text[: len(text) * 3 // 4] for text in TEXTS] + ["a" * 64, " " * 64, "\n" * 8, "<turn", "|>"] * 9
    for special in SPECIALS:
        lines = [line.replace(special, "") for line in lines]
    learner.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=520, max_token_length=9, show_progress=False))
    learnt = learner.get_vocab()
    pieces = [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), *sorted(learnt, key=learnt.__getitem__)]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    # As in a vocabulary from SentencePiece, every way to join two pieces into a third is a merge, also into a special.
    cuts = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    merges = [(left, right) for left, right in cuts if left in vocab and right in vocab]
    assert ("<turn", "|>") in merges
    return GemmaTokenizer(vocab=vocab, merges=merges, extra_special_tokens=SPECIALS[5:])


def write(name: str, members: Object) -> None:
    """One member to a line."""
    lines = (f"{json.dumps(k)}:{json.dumps(v, ensure_ascii=False, separators=(',', ':'))}" for k, v in members.items())
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main() -> None:
    tokenizer = train()
    backend = tokenizer.backend_tokenizer
    write("tokenizer.json", json.loads(backend.to_str()))
    ids = [backend.encode(text, add_special_tokens=False).ids for text in TEXTS]
    decoded = [backend.decode(each, skip_special_tokens=False) for each in ids]
    write("texts.json", {"texts": TEXTS, "ids": ids, "decoded": decoded})

    tokenizer.chat_template = (FOLDER / "chat_template.jinja").read_text()
    recorded = {}
    for name, given in CONVERSATIONS.items():
        messages, tools, thinking = given["messages"], given.get("tools"), given.get("enable_thinking", False)
        prompt = tokenizer.apply_chat_template(
            messages, tools=tools, enable_thinking=thinking, add_generation_prompt=True, tokenize=False
        )
        request = {"messages": messages, "tools": tools, "chat_template_kwargs": {"enable_thinking": thinking}}
        recorded[name] = {"request": request, "prompt": prompt}
    write("prompts.json", recorded)


if __name__ == "__main__":
    main()
