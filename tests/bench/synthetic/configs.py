"""The sizes of published models, under the keys of a text-only config.json."""

import json
from pathlib import Path
from typing import Any

Config = dict[str, Any]


def qwen(width: int, layers: int, heads: int, kv_heads: int, value_heads: int, **rest: Any) -> Config:
    sparse = "num_experts" in rest
    return {
        "architectures": ["Qwen3_5MoeForCausalLM" if sparse else "Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_moe_text" if sparse else "qwen3_5_text",
        "vocab_size": 248320,
        "max_position_embeddings": 262144,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 256,
        "full_attention_interval": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10_000_000,
            "partial_rotary_factor": 0.25,
            "mrope_section": [11, 11, 10],
        },
        **rest,
    }


def gemma(width: int, layers: int, heads: int, kv_heads: int, hidden: int, **rest: Any) -> Config:
    return {
        "architectures": ["Gemma4ForCausalLM"],
        "model_type": "gemma4_text",
        "vocab_size": 262144,
        "max_position_embeddings": 262144,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 256,
        "num_global_key_value_heads": heads // 8,
        "global_head_dim": 512,
        "attention_k_eq_v": True,
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": True,
        **rest,
    }


def laptop_gemma(width: int, layers: int, kv_heads: int, hidden: int, shared: int, period: int, **rest: Any) -> Config:
    types = ["sliding_attention" if (i + 1) % period else "full_attention" for i in range(layers)]
    attention = {"layer_types": types, "sliding_window": 512, "num_kv_shared_layers": shared}
    attention |= {"attention_k_eq_v": False, "num_global_key_value_heads": None}
    others = {"hidden_size_per_layer_input": 256, "max_position_embeddings": 131072}
    return gemma(width, layers, 8, kv_heads, hidden, **attention, **others, **rest)


def gemma_slides(c: Config, layer: int) -> bool:
    slides = c["layer_types"][layer] == "sliding_attention" if "layer_types" in c else (layer + 1) % 6 != 0
    return slides and layer + 1 != c["num_hidden_layers"]


def gemma_shares(c: Config, layer: int) -> bool:
    """Whether the layer attends over an earlier one's keys and values."""
    return bool(layer >= c["num_hidden_layers"] - c.get("num_kv_shared_layers", 0))


def gemma_kv_heads(c: Config, layer: int) -> int:
    is_own_number = c["attention_k_eq_v"] and not gemma_slides(c, layer)
    return int(c["num_global_key_value_heads" if is_own_number else "num_key_value_heads"])


def gemma_hidden(c: Config, layer: int) -> int:
    return int(c["intermediate_size"] * (2 if c.get("use_double_wide_mlp") and gemma_shares(c, layer) else 1))


def gemma_attention(c: Config, layer: int) -> tuple[int, list[tuple[str, int, int]]]:
    """A layer's head size, and its projections with their rows and inputs."""
    d, slides = c["hidden_size"], gemma_slides(c, layer)
    head = c["head_dim" if slides else "global_head_dim"]
    q, kv = c["num_attention_heads"] * head, gemma_kv_heads(c, layer) * head
    own = "" if gemma_shares(c, layer) else "kv" if slides or not c["attention_k_eq_v"] else "k"
    return head, [("q", q, d), *((name, kv, d) for name in own), ("o", d, q)]


# Gemma's blocks end in norms, whose gains alone decide how much they add to the embedding.
GEMMA_OUTPUT_GAIN = 0.1

MODELS: dict[str, Config] = {
    "qwen3.5-0.8b": qwen(1024, 24, 8, 2, 16, intermediate_size=3584, tie_word_embeddings=True),
    "qwen3.5-9b": qwen(4096, 32, 16, 4, 32, intermediate_size=12288),
    "qwen3.6-27b": qwen(5120, 64, 24, 4, 48, intermediate_size=17408),
    "qwen3.6-35b-a3b": qwen(2048, 40, 16, 2, 32, num_experts=256, num_experts_per_tok=8)
    | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
    "qwen3.8-flash-next": qwen(2560, 48, 24, 2, 48, num_experts=512, num_experts_per_tok=10)
    | {"architectures": ["Qwen4ExpForCausalLM"], "model_type": "qwen4_exp_text", "hc_count": 4, "hc_lowrank": 320}
    | {"moe_intermediate_size": 640, "shared_expert_intermediate_size": 640, "eos_token_id": 248044}
    | {"indexer_n_heads": 4, "indexer_head_dim": 128, "indexer_budget": 2048, "indexer_compress_ratio": 4}
    | {"ple_layer_ids": [2], "ple_embed_dim": 2560, "ple_conv_kernel_size": 4}
    | {"ngram_size": 3, "heads_per_ngram": 8, "ngram_vocab_size_base": 20_000_000},
    "gpt-oss-20b": {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "vocab_size": 201088,
        "max_position_embeddings": 131072,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_hidden_layers": 24,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "sliding_window": 128,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150000,
        "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
        | {"truncate": False},
    },
    "gemma-4-31b": gemma(5376, 60, 32, 16, 21504),
    "gemma-4-26b-a4b": gemma(2816, 30, 16, 8, 2112, enable_moe_block=True, num_experts=128, top_k_experts=8)
    | {"moe_intermediate_size": 704},
    "gemma-4-e2b": laptop_gemma(1536, 35, 1, 6144, shared=20, period=5, use_double_wide_mlp=True),
    "gemma-4-e4b": laptop_gemma(2560, 42, 2, 10240, shared=18, period=6),
}


def decoder_config(model: str, layers: int | None) -> tuple[str, Config]:
    """The name and the flat config of one of MODELS or of a config.json, cut to its first `layers` layers."""
    if model in MODELS:
        name, config = model, dict(MODELS[model])
    elif Path(model).is_file():
        top = json.loads(Path(model).read_text())
        name, config = Path(model).stem, top | top.get("text_config", {})
    else:
        raise ValueError(f"{model} is neither a config.json nor one of {', '.join(MODELS)}")
    if not config["model_type"].startswith(("qwen3_5", "qwen4", "gpt_oss", "gemma4")):
        raise ValueError(f"{model} is a {config['model_type']}; only Qwen3.5 to 4, GPT-OSS and Gemma 4 are known")
    own_keys = config["num_hidden_layers"] - config.get("num_kv_shared_layers", 0)
    layers = config["num_hidden_layers"] = layers or config["num_hidden_layers"]
    # What is written is the text model, unquantized so far.
    for key in "text_config", "vision_config", "audio_config", "quantization_config":
        config.pop(key, None)
    # Only the Gemmas that share keys depart from their family's default pattern of layers.
    types = config.pop("layer_types", None)
    if config.get("num_kv_shared_layers"):
        config |= {"layer_types": (types * layers)[:layers], "num_kv_shared_layers": max(layers - own_keys, 0)}
    return name, config
