"""Writes tests/data/embedder: a small random Qwen3 laid out as Qwen3-Embedding is, as safetensors and as GGUF, and the
vectors that sentence-transformers gives for it under several poolings.

python tests/tools/make_embedding_fixture.py        (needs sentence-transformers and gguf)
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer

DATA = Path(__file__).resolve().parents[1] / "data"
OUT = DATA / "embedder"
WIDTH = 16
END = 930  # <|endoftext|>
TEXTS = ["What is a kerf?", " Grüße, 世界 ", "", "a", "The saw takes out some wood, and that width is the kerf. " * 6]
CONFIG: dict[str, Any] = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 936,
    "hidden_size": WIDTH,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1000.0,
    "tie_word_embeddings": False,
}
POST_PROCESSOR = {
    "type": "TemplateProcessing",
    "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
    "special_tokens": {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [END], "tokens": ["<|endoftext|>"]}},
}
PROMPTS = {"query": "Instruct: Find the answer\nQuery:", "document": ""}


def side_files(pooling: dict[str, Any], normalize: bool, default_prompt: str | None = None) -> dict[str, Any]:
    steps = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")][: 2 + normalize]
    return {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (kind, path) in enumerate(steps)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH, **pooling},
        "config_sentence_transformers.json": {"prompts": PROMPTS, "default_prompt_name": default_prompt},
    }


LAST = side_files({"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}, True)
CASES: list[dict[str, Any]] = [
    {"files": LAST},
    {"files": LAST, "prompt_name": "query"},
    {"files": LAST, "dimensions": 6},
    {"files": side_files({"pooling_mode": "mean"}, False)},
    {"files": side_files({"pooling_mode_mean_tokens": True, "include_prompt": False}, True, "query")},
    {"files": side_files({"pooling_mode": "weightedmean", "include_prompt": False}, False), "prompt_name": "query"},
]


def random_weights() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    shapes = transformers.Qwen3Model(transformers.Qwen3Config(**CONFIG)).state_dict()
    return {name: (0.3 * torch.randn(tensor.shape) + ("norm" in name)).half() for name, tensor in shapes.items()}


def write_gguf(weights: dict[str, torch.Tensor], tokenizer: dict[str, Any]) -> None:
    writer = gguf.GGUFWriter(OUT / "model-F16.gguf", "qwen3")
    writer.add_name("Tiny Embedder")
    writer.add_block_count(CONFIG["num_hidden_layers"])
    writer.add_context_length(CONFIG["max_position_embeddings"])
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(CONFIG["intermediate_size"])
    writer.add_head_count(CONFIG["num_attention_heads"])
    writer.add_head_count_kv(CONFIG["num_key_value_heads"])
    writer.add_key_length(CONFIG["head_dim"])
    writer.add_layer_norm_rms_eps(CONFIG["rms_norm_eps"])
    writer.add_rope_freq_base(CONFIG["rope_theta"])
    writer.add_pooling_type(gguf.PoolingType.LAST)

    vocabulary = tokenizer["model"]["vocab"]
    added = [token["content"] for token in tokenizer["added_tokens"]] + ["[PAD935]"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get) + added)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(vocabulary) + [gguf.TokenType.CONTROL] * len(added))
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_eos_token_id(END)
    writer.add_add_eos_token(True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, CONFIG["num_hidden_layers"])
    for name, tensor in weights.items():
        stored = names.get_name("model." + name, try_suffixes=(".weight",))
        writer.add_tensor(stored, (tensor.float() if tensor.dim() == 1 else tensor).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def vectors_of(case: dict[str, Any], tokenizer: dict[str, Any]) -> list[list[float]]:
    files = {
        **case["files"],
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>"},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in ("config.json", "model.safetensors"):
            shutil.copy(OUT / file, folder)
        for file, content in files.items():
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(json.dumps(content), encoding="utf-8")
        model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32})
        dimensions = case.get("dimensions")
        vectors = model.encode(
            TEXTS, prompt_name=case.get("prompt_name"), truncate_dim=dimensions, normalize_embeddings=bool(dimensions)
        )
    return [[round(float(number), 7) for number in vector] for vector in vectors]


def main() -> None:
    OUT.mkdir(exist_ok=True)
    tokenizer = json.loads((DATA / "tokenizer/tokenizer.json").read_text(encoding="utf-8"))
    tokenizer["post_processor"] = POST_PROCESSOR
    weights = random_weights()
    save_file(weights, OUT / "model.safetensors", metadata={"format": "pt"})
    (OUT / "config.json").write_text(json.dumps(CONFIG) + "\n", encoding="utf-8")
    write_gguf(weights, tokenizer)
    cases = [{**case, "vectors": vectors_of(case, tokenizer)} for case in CASES]
    record = {"texts": TEXTS, "post_processor": POST_PROCESSOR, "cases": cases}
    (OUT / "expected.json").write_text(json.dumps(record) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
