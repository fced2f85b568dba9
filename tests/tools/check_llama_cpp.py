"""Holds kerf to llama.cpp on a real Llama-family model.

    python tests/tools/check_llama_cpp.py types|int4 MODEL OUTPUT

`types` has llama-quantize put some layers of SmolLM2-135M in each type, and kerf's perplexity must be within 1% of
llama-perplexity's. `int4` requires that --quantize int4 moves SmolLM2-1.7B's predictions no more than Q4_K does. Needs
transformers, gguf, and llama.cpp's programs on the PATH. It reuses files in OUTPUT.
"""

import argparse
import math
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
from check_rounding import TEXT, log_probabilities

TYPES = [
    *["Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "Q1_0", "Q6_K", "Q5_K", "Q4_K", "Q3_K", "Q2_K", "TQ2_0", "TQ1_0"],
    *["IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "MXFP4", "NVFP4"],
]
# Only these matrices of SmolLM2-135M have rows of whole blocks. A few suffice: all of them at one bit leave only noise.
QUANTIZED = r"blk\.1[2-7]\.ffn_down"
WINDOW = 512
TOLERANCE = 0.01


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stdout[-2000:]}")
    return result.stdout


def require_types(model: Path, expected: set[str]) -> None:
    """llama-quantize takes another type for a matrix whose rows are no whole blocks."""
    if (stored := {tensor.tensor_type.name for tensor in gguf.GGUFReader(model).tensors}) != expected:
        sys.exit(f"{model} has the types {stored}, not {expected}")


def kerf_perplexity(kerf: Path, model: Path, tokens: list[str]) -> float:
    """Over what llama-perplexity scores: the second half of each whole window."""
    scores = []
    for start in range(0, len(tokens) - WINDOW + 1, WINDOW):
        window = tokens[start : start + WINDOW]
        rows = log_probabilities(kerf, str(model), ",".join(window), [])
        scores += [rows[at, int(window[at + 1])] for at in range(WINDOW // 2, WINDOW - 1)]
    return math.exp(-np.mean(scores))


def quantize_some_layers(f16: Path, importance: Path, kind: str, target: Path) -> None:
    """The rest stays in F16, so that the two programs' rounding of activations elsewhere adds no noise."""
    # The first pattern that fits counts. Patterns are heeded only if the file's own type is a quantized one.
    types = ["--tensor-type", f"{QUANTIZED}={kind}", "--tensor-type", ".=F16"]
    run("llama-quantize", "--imatrix", importance, *types, f16, target, "Q8_0")


def check_types(kerf: Path, f16: Path, tokens: list[str]) -> bool:
    reading: list[str | Path] = ["-f", TEXT, "-c", str(WINDOW)]
    importance = f16.with_name("imatrix.gguf")
    if not importance.exists():
        run("llama-imatrix", "-m", f16, "-o", importance, *reading)
    print(f"{'type':8} {'llama.cpp':>9} {'kerf':>9}  difference")
    passed = True
    for kind in TYPES:
        model = f16.with_name(f"{kind}.gguf")
        if not model.exists():
            quantize_some_layers(f16, importance, kind, model)
        require_types(model, {"F32", "F16", kind})
        expected = float(re.findall(r"Final estimate: PPL = (\S+)", run("llama-perplexity", "-m", model, *reading))[0])
        got = kerf_perplexity(kerf, model, tokens)
        close = abs(got / expected - 1) <= TOLERANCE
        print(
            f"{kind:8} {expected:9.3f} {got:9.3f}  {got / expected - 1:+.2%}{'' if close else '  FAILED'}", flush=True
        )
        passed &= close
    return passed


def check_int4(kerf: Path, f16: Path, tokens: list[str]) -> bool:
    exact = log_probabilities(kerf, str(f16), ",".join(tokens), [])

    def report(name: str, rows: np.ndarray) -> float:
        divergence = float((np.exp(exact) * (exact - rows)).sum(axis=1).mean())
        perplexity = math.exp(-np.mean([rows[at, int(token)] for at, token in enumerate(tokens[1:])]))
        print(f"{name:16} perplexity {perplexity:.3f}, KL divergence {divergence:.4f}", flush=True)
        return divergence

    q4_k = f16.with_name("pure-Q4_K.gguf")
    if not q4_k.exists():  # with 8 bits for the tied embedding, as under int4
        run("llama-quantize", "--pure", "--token-embedding-type", "Q8_0", f16, q4_k, "Q4_K")
    require_types(q4_k, {"F32", "Q8_0", "Q4_K"})
    report("F16", exact)
    theirs = report("Q4_K", log_probabilities(kerf, str(q4_k), ",".join(tokens), []))
    ours = report("--quantize int4", log_probabilities(kerf, str(f16), ",".join(tokens), ["--quantize", "int4"]))
    return ours <= theirs


def main() -> int:
    checks = {"types": check_types, "int4": check_int4}
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("check", choices=checks)
    cli.add_argument("model", type=Path, help="the model's folder")
    cli.add_argument("output", type=Path, help="where this model's GGUF files are kept")
    cli.add_argument("--kerf", type=Path, default=Path(__file__).resolve().parents[2] / "build" / "kerf")
    args = cli.parse_args()

    args.output.mkdir(parents=True, exist_ok=True)
    f16 = args.output / "F16.gguf"
    if not f16.exists():
        from check_producers import write_f16_gguf  # slow to import

        write_f16_gguf(args.model, f16)
    tokens = re.findall(r"\d+", subprocess.check_output([args.kerf, "tokenize", f16, "-f", TEXT], text=True))
    return 0 if checks[args.check](args.kerf, f16, tokens) else 1


if __name__ == "__main__":
    sys.exit(main())
