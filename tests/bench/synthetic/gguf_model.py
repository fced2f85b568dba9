"""A model's GGUF metadata and tensors. Published figures were measured on these very bytes: keep them as they are."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .configs import GEMMA_OUTPUT_GAIN, gemma_attention, gemma_hidden, gemma_kv_heads, gemma_shares, gemma_slides
from .gguf_file import TYPES, Tensor, write
from .vocabulary import gguf_vocabulary


def norm(name: str, width: int) -> Tensor:
    return Tensor(name, (width,), std=0.02, mean=1.0)


def fitting(kind: str, inputs: int) -> str:
    """Where rows are no whole blocks of 256, llama.cpp takes a type with blocks of 32 too."""
    return ("q5_0" if kind == "q4_k" else "q4_0") if inputs % TYPES[kind][1] else kind


def gpt_oss(c: dict[str, Any]) -> tuple[str, dict[str, Any], list[Tensor]]:
    d, f, e = c["hidden_size"], c["intermediate_size"], c["num_local_experts"]
    heads, hd, used = c["num_attention_heads"], c["head_dim"], c["num_experts_per_tok"]
    kv, vocab = c["num_key_value_heads"] * hd, c["vocab_size"]
    meta = {
        "expert_count": e,
        "expert_used_count": used,
        "expert_feed_forward_length": f,
        "attention.sliding_window": c["sliding_window"],
        "rope.freq_base": float(c["rope_theta"]),
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": float(c["rope_scaling"]["factor"]),
        "rope.scaling.original_context_length": c["rope_scaling"]["original_max_position_embeddings"],
    }

    def block(b: str) -> Iterator[Tensor]:
        yield norm(f"{b}.attn_norm.weight", d)
        for name, k, n in ("q", d, heads * hd), ("k", d, kv), ("v", d, kv), ("output", heads * hd, d):
            yield Tensor(f"{b}.attn_{name}.weight", (k, n), "q8_0")
            yield Tensor(f"{b}.attn_{name}.bias", (n,))
        yield Tensor(f"{b}.attn_sinks.weight", (heads,), std=1.0)
        yield norm(f"{b}.post_attention_norm.weight", d)
        yield Tensor(f"{b}.ffn_gate_inp.weight", (d, e), std=0.02)
        yield Tensor(f"{b}.ffn_gate_inp.bias", (e,))
        for name, k, n in ("gate", d, f), ("up", d, f), ("down", f, d):
            yield Tensor(f"{b}.ffn_{name}_exps.weight", (k, n, e), "mxfp4", share=used / e)
            yield Tensor(f"{b}.ffn_{name}_exps.bias", (n, e), share=used / e)

    tensors = [
        Tensor("token_embd.weight", (d, vocab), "q8_0", std=1.0, share=1 / vocab),
        Tensor("output.weight", (d, vocab), "q8_0", std=0.04),
        norm("output_norm.weight", d),
    ]
    return "gpt-oss", meta, tensors + [t for i in range(c["num_hidden_layers"]) for t in block(f"blk.{i}")]


def qwen35(c: dict[str, Any], kind: str) -> tuple[str, dict[str, Any], list[Tensor]]:
    d, hd, vocab = c["hidden_size"], c["head_dim"], c["vocab_size"]
    q, kv = c["num_attention_heads"] * hd, c["num_key_value_heads"] * hd
    nk, nv, sd = c["linear_num_key_heads"], c["linear_num_value_heads"], c["linear_key_head_dim"]
    e, rope, interval = c.get("num_experts"), c["rope_parameters"], c["full_attention_interval"]
    layers = c["num_hidden_layers"]
    meta = {
        "rope.freq_base": float(rope["rope_theta"]),
        "rope.dimension_count": int(hd * rope["partial_rotary_factor"]),
        "rope.dimension_sections": [*rope["mrope_section"], 0],
        "ssm.conv_kernel": c["linear_conv_kernel_dim"],
        "ssm.state_size": sd,
        "ssm.group_count": nk,
        "ssm.time_step_rank": nv,
        "ssm.inner_size": nv * sd,
        "full_attention_interval": interval,
    }
    if e:
        meta |= {
            "expert_count": e,
            "expert_used_count": c["num_experts_per_tok"],
            "expert_feed_forward_length": c["moe_intermediate_size"],
            "expert_shared_feed_forward_length": c["shared_expert_intermediate_size"],
        }

    def mlp(b: str, suffix: str, f: int, *experts: int) -> Iterator[Tensor]:
        share = c["num_experts_per_tok"] / e if experts else 1.0
        for name, k, n in ("gate", d, f), ("up", d, f), ("down", f, d):
            yield Tensor(f"{b}.ffn_{name}{suffix}.weight", (k, n, *experts), fitting(kind, k), share=share)

    def block(i: int) -> Iterator[Tensor]:
        b, conv = f"blk.{i}", (2 * nk + nv) * sd
        yield norm(f"{b}.attn_norm.weight", d)
        yield norm(f"{b}.post_attention_norm.weight", d)
        if (i + 1) % interval == 0 or i == layers:
            for name, k, n in ("q", d, 2 * q), ("k", d, kv), ("v", d, kv), ("output", q, d):
                yield Tensor(f"{b}.attn_{name}.weight", (k, n), kind)
            yield norm(f"{b}.attn_q_norm.weight", hd)
            yield norm(f"{b}.attn_k_norm.weight", hd)
        else:
            yield Tensor(f"{b}.attn_qkv.weight", (d, conv), kind)
            yield Tensor(f"{b}.attn_gate.weight", (d, nv * sd), kind)
            yield Tensor(f"{b}.ssm_alpha.weight", (d, nv), "q8_0")
            yield Tensor(f"{b}.ssm_beta.weight", (d, nv), "q8_0")
            yield Tensor(f"{b}.ssm_conv1d.weight", (c["linear_conv_kernel_dim"], conv), std=0.5)
            yield Tensor(f"{b}.ssm_dt.bias", (nv,), std=0.5)
            yield Tensor(f"{b}.ssm_a", (nv,), std=0.02, mean=-0.2)
            yield norm(f"{b}.ssm_norm.weight", sd)
            yield Tensor(f"{b}.ssm_out.weight", (nv * sd, d), kind)
        if e:
            yield Tensor(f"{b}.ffn_gate_inp.weight", (d, e), std=0.02)
            yield Tensor(f"{b}.ffn_gate_inp_shexp.weight", (d,))
            yield from mlp(b, "_exps", c["moe_intermediate_size"], e)
            yield from mlp(b, "_shexp", c["shared_expert_intermediate_size"])
        else:
            yield from mlp(b, "", c["intermediate_size"])

    head = "q8_0" if kind == "q8_0" else "q6_k"
    if c.get("tie_word_embeddings"):
        tensors = [Tensor("token_embd.weight", (d, vocab), head, std=0.04)]
    else:
        tensors = [
            Tensor("token_embd.weight", (d, vocab), kind, std=1.0, share=1 / vocab),
            Tensor("output.weight", (d, vocab), head, std=0.04),
        ]
    tensors += [norm("output_norm.weight", d)]
    tensors += [t for i in range(layers) for t in block(i)]
    if c.get("mtp_num_hidden_layers"):
        meta |= {"block_count": layers + 1, "nextn_predict_layers": 1}
        nextn = [norm(f"blk.{layers}.nextn.{name}.weight", d) for name in ("enorm", "hnorm", "shared_head_norm")]
        nextn += [Tensor(f"blk.{layers}.nextn.eh_proj.weight", (2 * d, d), "q8_0", std=d**-0.5)]
        tensors += [replace(t, share=0) for t in (*block(layers), *nextn)]
    return "qwen35moe" if e else "qwen35", meta, tensors


def qwen4(c: dict[str, Any], kind: str) -> tuple[str, dict[str, Any], list[Tensor]]:
    """Qwen3.5's tensors, with a mixer in the place of each layer norm, an indexer for each attention, and n-grams."""
    _, meta, base = qwen35(c, kind)
    d, streams, rank, index = c["hidden_size"], c["hc_count"], c["hc_lowrank"], c["indexer_head_dim"]
    wide, blocks = streams * d, meta.get("block_count", c["num_hidden_layers"])
    meta |= {
        "hyper_connection.count": streams,
        "hyper_connection.low_rank": rank,
        "attention.indexer.head_count": c["indexer_n_heads"],
        "attention.indexer.key_length": index,
        "attention.indexer.top_k": c["indexer_budget"],
        "attention.compress_ratios": [
            c["indexer_compress_ratio"] * any(t.name == f"blk.{i}.attn_q.weight" for t in base) for i in range(blocks)
        ],
    }
    mixers = {"attn_norm": "hc_attn", "post_attention_norm": "hc_ffn"}
    last_mixers = {"output_norm": "output_hc", "shared_head_norm": "hc_head"}

    def changed(t: Tensor) -> Iterator[Tensor]:
        stem = t.name.removesuffix(".weight")
        own = stem.rpartition(".")[2]
        b = stem.removesuffix(own)
        if mixer := (mixers | last_mixers).get(own):
            yield Tensor(f"{b}{mixer}_norm.weight", (wide,), std=0.02, mean=2.0)  # its sigmoids halve that
            yield Tensor(f"{b}{mixer}_down.weight", (wide, rank), kind, std=0.02)
            yield Tensor(f"{b}{mixer}_up.weight", (rank, wide), fitting(kind, rank), std=0.02)
            if own in mixers:
                yield Tensor(f"{b}{mixer}_inject.weight", (wide, streams))
        else:
            yield replace(t, shape=(wide,)) if own == "hnorm" else t
        if own == "attn_q":
            for name, heads in ("q", c["indexer_n_heads"]), ("k", 1):
                yield Tensor(f"{b}indexer.{name}_proj.weight", (d, heads * index), "q8_0", std=0.02)
                yield norm(f"{b}indexer.{name}_norm.weight", index)

    tensors = [replace(new, share=t.share) for t in base for new in changed(t)]
    for layer in [number - 1 for number in c.get("ple_layer_ids", []) if number <= c["num_hidden_layers"]]:
        b, e, heads = f"blk.{layer}", c["ple_embed_dim"], (c["ngram_size"] - 1) * c["heads_per_ngram"]
        sizes = [c["ngram_vocab_size_base"] + 1 + 2 * head for head in range(heads)]
        meta |= {
            "embedding_length_per_layer_input": e // heads,
            "ple.layers": [layer],
            "ple.ngram_size": c["ngram_size"],
            "ple.heads_per_ngram": c["heads_per_ngram"],
            "ple.conv_kernel": c["ple_conv_kernel_size"],
            "ple.eos_token_id": c["eos_token_id"],
            "ple.layer_multipliers": [2**44 + 7**15 * 2 * back + 1 for back in range(c["ngram_size"])],
            "ple.head_offsets": [sum(sizes[:head]) for head in range(heads)],
            "ple.head_vocab_sizes": sizes,
        }
        table = Tensor("per_layer_token_embd.weight", (e // heads, sum(sizes)), fitting(kind, e // heads), std=1.0)
        tensors += [norm(f"{b}.ple_norm_{name}.weight", wide) for name in ("key", "query", "conv")]
        tensors += [
            Tensor(f"{b}.ple_key.weight", (e, wide), kind),
            Tensor(f"{b}.ple_value.weight", (e, d), kind),
            Tensor(f"{b}.ple_conv1d.weight", (c["ple_conv_kernel_size"], wide), std=0.1),
            replace(table, share=heads / sum(sizes)),
        ]
    return "qwen4exp", meta, tensors


def gemma4(c: dict[str, Any], kind: str) -> tuple[str, dict[str, Any], list[Tensor]]:
    d, wide, layers = c["hidden_size"], c["global_head_dim"], range(c["num_hidden_layers"])
    e = c["num_experts"] if c.get("enable_moe_block") else 0
    slides = [gemma_slides(c, i) for i in layers]
    own = c["hidden_size_per_layer_input"]
    meta = {
        "attention.head_count_kv": [gemma_kv_heads(c, i) for i in layers],
        "attention.sliding_window": c["sliding_window"],
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": c.get("num_kv_shared_layers", 0),
        "embedding_length_per_layer_input": own,
        "final_logit_softcapping": float(c["final_logit_softcapping"]),
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
    }
    for key in "attention.key_length", "attention.value_length", "rope.dimension_count":
        meta |= {key: wide, f"{key}_swa": c["head_dim"]}
    if c.get("use_double_wide_mlp"):
        meta["feed_forward_length"] = [gemma_hidden(c, i) for i in layers]
    if e:
        meta |= {"expert_count": e, "expert_used_count": c["top_k_experts"]}
        meta |= {"expert_feed_forward_length": c["moe_intermediate_size"]}

    def matrix(name: str, *shape: int, share: float = 1.0) -> Tensor:
        return Tensor(f"{name}.weight", shape, fitting(kind, shape[0]), share=share)

    def block(i: int) -> Iterator[Tensor]:
        b, f = f"blk.{i}", gemma_hidden(c, i)
        head, projections = gemma_attention(c, i)
        for name, rows, inputs in projections:
            yield matrix(f"{b}.attn_{'output' if name == 'o' else name}", inputs, rows)
        for name in "q" if gemma_shares(c, i) else "qk":
            yield Tensor(f"{b}.attn_{name}_norm.weight", (head,), mean=head**-0.25)
        for name, k, n in ("gate", d, f), ("up", d, f), ("down", f, d):
            yield matrix(f"{b}.ffn_{name}", k, n)
        for name in "attn_norm", "ffn_norm":
            yield norm(f"{b}.{name}.weight", d)
        for name in "post_attention_norm", "post_ffw_norm":
            yield Tensor(f"{b}.{name}.weight", (d,), mean=GEMMA_OUTPUT_GAIN)
        yield Tensor(f"{b}.layer_output_scale.weight", (1,), mean=1.0)
        if own:
            yield matrix(f"{b}.inp_gate", d, own)
            yield matrix(f"{b}.proj", own, d)
            yield Tensor(f"{b}.post_norm.weight", (d,), mean=GEMMA_OUTPUT_GAIN)
        if e:
            f, share = c["moe_intermediate_size"], c["top_k_experts"] / e
            for name in "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2":
                yield norm(f"{b}.{name}.weight", d)
            yield Tensor(f"{b}.ffn_gate_inp.weight", (d, e), std=0.02)
            yield Tensor(f"{b}.ffn_gate_inp.scale", (d,), mean=d**0.5)
            yield matrix(f"{b}.ffn_gate_up_exps", d, 2 * f, e, share=share)
            yield matrix(f"{b}.ffn_down_exps", f, d, e, share=share)
            yield Tensor(f"{b}.ffn_down_exps.scale", (e,), mean=1.0, share=share)

    tensors = [
        Tensor("token_embd.weight", (d, c["vocab_size"]), "q8_0" if kind == "q8_0" else "q6_k", std=0.04),
        Tensor("rope_freqs.weight", (wide // 2,), values=[1.0 if i < wide // 8 else 1e30 for i in range(wide // 2)]),
        Tensor("output_norm.weight", (d,), std=1.0),  # of either sign, or the tied head would repeat each token
    ]
    if own:
        table = (len(layers) * own, c["vocab_size"])
        tensors += [
            Tensor("per_layer_token_embd.weight", table, "q8_0" if kind == "q8_0" else "q6_k", std=0.04, share=0),
            Tensor("per_layer_model_proj.weight", (d, table[0]), "q8_0", std=0.02),
            norm("per_layer_proj_norm.weight", own),
        ]
    return "gemma4", meta, tensors + [t for i in layers for t in block(i)]


def write_gguf(path: Path, name: str, c: dict[str, Any], kind: str, blank: bool = False) -> float:
    """Writes the decoder that `c` describes, and returns the weight bytes that one decoded token reads."""
    if c["model_type"] == "gpt_oss":
        arch, extra, tensors = gpt_oss(c)
    elif c["model_type"].startswith("qwen4"):
        arch, extra, tensors = qwen4(c, kind)
    else:
        arch, extra, tensors = (gemma4 if c["model_type"].startswith("gemma4") else qwen35)(c, kind)
    sizes = {
        "block_count": c["num_hidden_layers"],
        "context_length": c["max_position_embeddings"],
        "embedding_length": c["hidden_size"],
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": c["num_key_value_heads"],
        "attention.key_length": c["head_dim"],
        "attention.value_length": c["head_dim"],
        "attention.layer_norm_rms_epsilon": float(c["rms_norm_eps"]),
    }
    if "intermediate_size" in c:
        sizes["feed_forward_length"] = c["intermediate_size"]
    meta = {"general.architecture": arch, "general.name": f"{name} (random weights)"}
    meta |= {f"{arch}.{k}": v for k, v in (sizes | extra).items()}
    meta |= gguf_vocabulary(c["vocab_size"])
    meta["tokenizer.ggml.pre"] = "gpt-4o" if arch == "gpt-oss" else "qwen35"
    write(path, meta, tensors, blank)
    return sum(t.nbytes * t.share for t in tensors)
