#!/usr/bin/env python3
"""Write a checkpoint with a published model's exact shapes and random weights.

    synth.py qwen3.5-9b OUT --format bf16|fp8|autoround|mxfp4
    synth.py qwen3.5-9b OUT.gguf --format gguf [--type q4_k|q4_0|q8_0|iq3_s|iq2_xs|...] [--mtp]
    synth.py qwen3.8-flash-next OUT.gguf --format gguf [--layers 16] [--ngram-rows 100000] [--blank]

It is the speed yardstick where the real weights cannot be had: time does not depend on what the
weights say, and kerf and llama.cpp both load the GGUF. The embedding dominates the residual
stream, so random tokens spread evenly over the experts; for the same reason the files are no
test of correctness. The last line printed is the number of stored weight bytes that one decoded
token reads. Needs numpy alone.
"""

import argparse
from pathlib import Path

from synthetic.configs import MODELS, decoder_config
from synthetic.gguf_file import FREE_BLOCKS
from synthetic.gguf_model import write_gguf
from synthetic.safetensors_model import write_safetensors


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("model", help=f"{', '.join(MODELS)}, or a config.json")
    cli.add_argument("out", type=Path, help="a folder, or the GGUF file")
    cli.add_argument("--format", choices=["bf16", "fp8", "autoround", "mxfp4", "gguf"], required=True)
    kinds = ["q4_k", "q4_0", "q8_0", "iq1_m", "f8_e4m3", *FREE_BLOCKS]
    cli.add_argument("--type", choices=kinds, help="of a Qwen or Gemma GGUF (default q4_k)")
    cli.add_argument("--layers", type=int, help="keep only the first N layers")
    cli.add_argument("--mtp", action="store_true", help="add an MTP head to a Qwen GGUF; the rest keeps its bytes")
    cli.add_argument("--ngram-rows", type=int, help="give each head of a Qwen4's n-gram table about N rows")
    cli.add_argument("--blank", action="store_true", help="leave a GGUF's weights a hole in the file, for kerf plan")
    args = cli.parse_args()
    try:
        name, config = decoder_config(args.model, args.layers)
        if args.type and (args.format != "gguf" or config["model_type"] == "gpt_oss"):
            raise ValueError("--type applies only to a Qwen or Gemma model in GGUF")
        if args.mtp and (args.format != "gguf" or not config["model_type"].startswith("qwen")):
            raise ValueError("--mtp applies only to a Qwen model in GGUF")
        if args.format != "gguf" and (args.blank or config["model_type"].startswith("qwen4")):
            raise ValueError("Qwen4 and --blank need --format gguf")
        if args.ngram_rows:
            if not config.get("ple_layer_ids"):
                raise ValueError(f"{name} has no n-gram table")
            config["ngram_vocab_size_base"] = args.ngram_rows
        if args.format == "gguf":
            config = config | {"mtp_num_hidden_layers": int(args.mtp)}
            per_token = write_gguf(args.out, name, config, args.type or "q4_k", args.blank)
        else:
            per_token = write_safetensors(args.out, config, args.format)
    except ValueError as error:
        cli.error(str(error))
    weights = args.out if args.format == "gguf" else args.out / "model.safetensors"
    print(f"{args.out}: {weights.stat().st_size / 1e9:.2f} GB")
    print(round(per_token))


if __name__ == "__main__":
    main()
