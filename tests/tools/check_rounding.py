#!/usr/bin/env python3
"""Print how far a GPU's rounding moves a model's predictions on a text: their KL divergence from --precise.

Exits with 1 if a mean is over 0.005, which is what every default path must keep to. Needs numpy.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

LIMIT = 0.005
TEXT = Path(__file__).parent.parent / "data" / "perplexity.txt"
WAYS = ["--activations 16", "--activations 8", "--activations 16 --chunk 16", "--activations 8 --chunk 48"]


def log_probabilities(kerf: Path, model: str, tokens: str, flags: list[str]) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        subprocess.run([kerf, "logits", model, "--tokens", tokens, "-o", file.name, *flags], check=True)
        logits = np.load(file.name).astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def main() -> int:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("kerf", type=Path, help="the program")
    cli.add_argument("model")
    cli.add_argument("flags", nargs=argparse.REMAINDER, help="for every run, such as --quantize int4")
    options = cli.parse_args()
    printed = subprocess.check_output([options.kerf, "tokenize", options.model, "-f", TEXT], text=True)
    tokens = ",".join(re.findall(r"\d+", printed))
    exact = log_probabilities(options.kerf, options.model, tokens, [*options.flags, "--precise", "--devices", "cpu"])
    worst = 0.0
    for way in WAYS:
        flags = [*options.flags, "--devices", "cuda:0", *way.split()]
        divergences = (np.exp(exact) * (exact - log_probabilities(options.kerf, options.model, tokens, flags))).sum(
            axis=1
        )
        print(f"{way}: mean {divergences.mean():.2g}, largest {divergences.max():.2g}, over {len(exact)} positions")
        worst = max(worst, divergences.mean())
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
