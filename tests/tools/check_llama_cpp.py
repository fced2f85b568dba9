"""Holds kerf to llama.cpp on a real Llama-family model.

    python tests/tools/check_llama_cpp.py types|int4 MODEL OUTPUT

`types` quantizes some layers of SmolLM2-135M to each type of under four bits, and kerf's perplexity must be within 1%
of llama-perplexity's. `int4` requires that --quantize int4 moves a model's predictions no more than Q4_K does. Needs
transformers, gguf, and llama.cpp's programs on the PATH, with its libraries in ../lib. It reuses files in OUTPUT.
"""

import argparse
import ctypes
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
from check_rounding import TEXT, log_probabilities

TYPES = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "TQ2_0", "TQ1_0", "Q1_0"]
# Only these matrices of SmolLM2-135M have rows of whole blocks. A few suffice: all of them at one bit leave only noise.
QUANTIZED = r"blk\.1[2-7]\.ffn_down"
WINDOW = 512
TOLERANCE = 0.01


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stdout[-2000:]}")
    return result.stdout


def kerf_perplexity(kerf: Path, model: Path, tokens: list[str]) -> float:
    """Over what llama-perplexity scores: the second half of each whole window."""
    scores = []
    for start in range(0, len(tokens) - WINDOW + 1, WINDOW):
        window = tokens[start : start + WINDOW]
        rows = log_probabilities(kerf, str(model), ",".join(window), [])
        scores += [rows[at, int(window[at + 1])] for at in range(WINDOW // 2, WINDOW - 1)]
    return math.exp(-np.mean(scores))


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
            run("llama-quantize", "--imatrix", importance, "--tensor-type", f"{QUANTIZED}={kind}", f16, model, "Q8_0")
        expected = float(re.findall(r"Final estimate: PPL = (\S+)", run("llama-perplexity", "-m", model, *reading))[0])
        got = kerf_perplexity(kerf, model, tokens)
        close = abs(got / expected - 1) <= TOLERANCE
        print(
            f"{kind:8} {expected:9.3f} {got:9.3f}  {got / expected - 1:+.2%}{'' if close else '  FAILED'}", flush=True
        )
        passed &= close
    return passed


def write_rounded_to_q4_k(f16: Path, target: Path) -> None:
    """A copy whose matrices have been through llama.cpp's Q4_K, and the tied embedding, as under int4, through Q8_0.

    llama-quantize would take larger types for rows that are no whole blocks, so its library gets rows padded with zeros.
    """
    ggml = ctypes.CDLL(str(Path(shutil.which("llama-quantize") or "").resolve().parents[1] / "lib" / "libggml-base.so"))
    shutil.copy(f16, target)
    for tensor in gguf.GGUFReader(target, "r+").tensors:
        if tensor.data.ndim < 2:
            continue
        kind, cols = "q4_K" if tensor.name.startswith("blk.") else "q8_0", tensor.data.shape[1]
        values = np.pad(tensor.data.astype(np.float32), ((0, 0), (0, -cols % 256)))
        blocks = np.empty(values.nbytes, np.uint8)
        getattr(ggml, f"quantize_row_{kind}_ref")(values.ctypes, blocks.ctypes, ctypes.c_int64(values.size))
        getattr(ggml, f"dequantize_row_{kind}")(blocks.ctypes, values.ctypes, ctypes.c_int64(values.size))
        tensor.data[:] = values[:, :cols]


def check_int4(kerf: Path, f16: Path, tokens: list[str]) -> bool:
    exact = log_probabilities(kerf, str(f16), ",".join(tokens), [])

    def report(name: str, rows: np.ndarray) -> float:
        divergence = float((np.exp(exact) * (exact - rows)).sum(axis=1).mean())
        perplexity = math.exp(-np.mean([rows[at, int(token)] for at, token in enumerate(tokens[1:])]))
        print(f"{name:16} perplexity {perplexity:.3f}, KL divergence {divergence:.4f}", flush=True)
        return divergence

    q4_k = f16.with_name("Q4_K.gguf")
    if not q4_k.exists():
        write_rounded_to_q4_k(f16, q4_k)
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
