"""Trains a small byte-level BPE and records the ids that `tokenizers` gives with it, in tests/data/tokenizer/.

    python tests/tools/make_tokenizer_fixtures.py SMOLLM2_FOLDER

The merges are learnt from unsplit lines, so they cross every boundary that a pre-tokenizer could draw: a split too few
changes the ids as surely as a split too many. Each variant is that one tokenizer with some of its settings replaced.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

FOLDER = Path(__file__).resolve().parents[1] / "data" / "tokenizer"

TEXTS = [
    "",
    " ",
    "A kerf is what the saw takes. It's narrow, isn't it? WE'LL SEE; they've said I'M sure you'd agree, it'ſ so.",
    "In 2024 the mill cut 1234567 boards at 3.14159 m/s: ½ oak, Ⅷ elm, ٣٤٥ ash, ４２ fir, x² in all.",
    "def cut(board, n=100):\n\tif n <= 0:\r\n\t\treturn []\n\n\n    return [board[i::n] for i in range(n)]  \n",
    "template <class T> auto&& getHTTPResponseCode(T* p) { return p->next/*!*/; }\n//\n/usr/bin/env;\n/x",
    "Größe, façade, naïve, Łódź, İstanbul, ǅungla. Пила режет доску. Το πριόνι κόβει.",
    "锯子切开木板，留下锯缝。のこぎりでイタを切る。톱으로 판자를 자른다.",
    "आरी लकड़ी को काटती है। เลื่อยตัดไม้ المِنْشَار يقطع הַמַּסּוֹר",
    "cafe\u0301 A\u030a \u212b s\u0307\u0323 \u0958 \u1112\u1161\u11ab \uac00\u11a7 ﬁne ① ｶﾞ ㎏ \u0301\u0301",
    "saw 🪚 👩\u200d🔧 🇳🇴 ❤\ufe0f!!! \U00040000 \U0010ffff \ufffd \ufeff",
    "a\u00a0\u00a0b \u180e\u180ec\u2003\u2003d\u3000 e\u0085\u0085f\u2028\x0b\x0c g\x1c\x1cH   \n  \n   i    ",
    "nul\x00 eot\x04 ack\x06\x06 del\x7f esc\x1b[0m",
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\nhm</think> <|im_end <<|im_end|>|><|endoftext|>",
    "a  <left> b <right>\u3000\n c <both>  <both> word sword words _word word. éword <think><thinking> café cafe\u0301",
]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
QWEN2 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN35 = CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
LLAMA = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
GPT_4O = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
)

Settings = dict[str, Any]


def byte_level(use_regex: bool, add_prefix_space: bool = False) -> Settings:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def steps(*pretokenizers: Settings) -> Settings:
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(pretokenizers)}}


def split(pattern: str, behavior: str = "Isolated", invert: bool = False, kind: str = "Regex") -> Settings:
    return steps(
        {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}, byte_level(False)
    )


def normalizer(*forms: str) -> Settings:
    return {"normalizer": {"type": "Sequence", "normalizers": [{"type": form} for form in forms]}}


def added(content: str, *flags: str) -> Settings:
    names = ("special", "normalized", "single_word", "lstrip", "rstrip")
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def train() -> Settings:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=1000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), max_token_length=8, show_progress=False
    )
    lines = [text.replace("think>", "thing>") for text in TEXTS]  # keeps the added tokens out of the vocabulary
    tokenizer.train_from_iterator([*lines, "a" * 64, " " * 64], trainer)
    base: Settings = json.loads(tokenizer.to_str())
    vocab = base["model"]["vocab"]
    vocab["Ġnarrow"] = vocab.get("Ġnarrow", len(vocab))  # no merge leads to it, so only ignore_merges finds it
    tokens = [added(name, "special") for name in ("<|endoftext|>", "<|im_start|>", "<|im_end|>")]
    tokens += [added("<think>"), added("</think>")]
    base["added_tokens"] = [token | {"id": len(vocab) + index} for index, token in enumerate(tokens)]
    base["decoder"] = base["pre_tokenizer"] = byte_level(True)
    return base


def variants(base: Settings) -> dict[str, Settings]:
    """Those up to gpt-2 bear the name that GGUF has for them."""
    bos = base["added_tokens"][0]
    template = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": bos["content"], "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [],
        "special_tokens": {bos["content"]: {"id": bos["content"], "ids": [bos["id"]], "tokens": [bos["content"]]}},
    }
    adds_bos = {"post_processor": {"type": "Sequence", "processors": [byte_level(True), template]}}
    whole_words = {"model": {"ignore_merges": True}}
    flagged = [
        added("<left>", "lstrip"),
        added("<right>", "rstrip", "special"),
        added("<both>", "lstrip", "rstrip"),
        added("word", "single_word"),
        added("<thinking>"),
        added("<thi"),
        added("cafe\u0301", "normalized"),
        added("<|im_end|>", "normalized", "special"),
    ]
    few_bytes = {"vocab": {"a": 0, "e": 1, "Ġ": 2, "ae": 3, "?": 4}, "merges": ["a e"]}
    behaviors = ("Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous")
    return {
        "qwen2": split(QWEN2) | {"normalizer": {"type": "NFC"}},
        "qwen35": split(QWEN35) | normalizer("NFC"),
        "llama-bpe": split(LLAMA) | whole_words | adds_bos,
        "gpt-4o": split(GPT_4O) | whole_words,
        "smollm": steps({"type": "Digits", "individual_digits": True}, byte_level(True)),
        "gpt-2": {},
        "digit runs": steps({"type": "Digits", "individual_digits": False}, byte_level(False)),
        "prefix space": steps(byte_level(True, add_prefix_space=True)),
        "split on a string": split(". ", kind="String"),
        "empty matches": split(r"\d*|^"),
        "inverted": split(r"\p{L}+", "Removed", invert=True),
        **{behavior: split(r"[\s,.]", behavior) for behavior in behaviors},
        "NFD": normalizer("NFD"),
        "NFKD": normalizer("NFKD"),
        "NFKC then NFC": normalizer("NFKC", "NFC"),
        "token flags": normalizer("NFC") | {"added_tokens": flagged},
        "missing bytes": {"model": few_bytes},
        "unknown token": {"model": few_bytes | {"unk_token": "?", "fuse_unk": True}},
    }


def build(base: Settings, changes: Settings) -> Tokenizer:
    return Tokenizer.from_str(json.dumps(base | changes | {"model": base["model"] | changes.get("model", {})}))


def encode(tokenizer: Tokenizer) -> list[list[int]]:
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS]


def write(name: str, members: Settings) -> None:
    """One member to a line."""
    lines = (f"{json.dumps(k)}:{json.dumps(v, ensure_ascii=False, separators=(',', ':'))}" for k, v in members.items())
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("smollm2", type=Path, help="the folder of HuggingFaceTB/SmolLM2-135M-Instruct")
    real = Tokenizer.from_file(str(parser.parse_args().smollm2 / "tokenizer.json"))

    base = train()
    recorded: Settings = {}
    for name, changes in variants(base).items():
        tokenizer = build(base, changes)
        ids = encode(tokenizer)
        twins = [other for other in recorded if recorded[other]["ids"] == ids]
        assert not twins, f"the texts cannot tell {name} from {twins}"
        recorded[name] = {"changes": changes, "prefix": tokenizer.encode("").ids, "ids": ids}

    without_specials = build(base, {})
    without_specials.encode_special_tokens = True
    write("tokenizer.json", base)
    write("variants.json", recorded)
    write("texts.json", {"texts": TEXTS, "literal": encode(without_specials), "smollm2": encode(real)})


if __name__ == "__main__":
    main()
