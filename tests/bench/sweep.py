#!/usr/bin/env python3
"""Time a step on the GPU for many numbers of tokens, report any cliff, and draw the plot of docs/performance.md.

A cliff is a step that takes over 5% longer than a larger one, or over 25% longer than one with a token fewer. The sizes
come in neighbouring pairs around every point where the kernels change, and steps.cpp says what each kind of step is.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

MODELS = ["gpt-oss-20b", "qwen3.6-35b-a3b", "qwen3.5-9b", "qwen3.6-27b"]
DEEP = 32768
LONGEST_SHORT = 65
EDGES = [8, 12, 16, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
SIZES = sorted({4, 5, 6, 7, 56, 160, 320, 640, 1536, 2048, 3072, 4096, *EDGES, *(edge + 1 for edge in EDGES)})

# The largest step of each kind and depth. Few sequences of the greater depth fit on one card.
LARGEST = {
    ("run", 0): 4096,
    ("mixed", 0): 4096,
    ("sequences", 0): 65,
    ("run", DEEP): 4096,
    ("mixed", DEEP): 4096,
    ("sequences", DEEP): 17,
}

# Tokens per second of llama.cpp f5e6915c2 on an H100, with the same kind of file. docs/performance.md gives the method.
LLAMA_SIZES = [4, 16, 64, 128, 512, 4096]
LLAMA_ON_H100 = {
    "gpt-oss-20b": [704, 1043, 2944, 4791, 11483, 13877],
    "qwen3.6-35b-a3b": [721, 1414, 2776, 3952, 8071, 11746],
    "qwen3.5-9b": [923, 3044, 4752, 5759, 8871, 9328],
    "qwen3.6-27b": [344, 1134, 1753, 2180, 2756, 3045],
}

Curve = dict[int, float]  # milliseconds, by tokens
Curves = dict[tuple[str, int], Curve]  # by kind and depth


def measure(steps_bench: Path, model: str, folder: Path, bits: str) -> Curves:
    folder.mkdir(parents=True, exist_ok=True)
    # Short steps come first: right after long ones a card is several percent slower, which would look like a cliff.
    sweeps = [
        f"{kind}:{depth}:{n}"
        for is_long in (False, True)
        for (kind, depth), most in LARGEST.items()
        for n in SIZES
        if n <= most and (n > LONGEST_SHORT) == is_long
    ]
    with tempfile.TemporaryDirectory(dir=folder) as own:
        file = Path(own, "model.gguf")
        synth = Path(__file__).with_name("synth.py")
        subprocess.run([sys.executable, synth, model, file, "--format", "gguf"], check=True, stdout=subprocess.DEVNULL)
        printed = subprocess.run(
            [steps_bench, file, bits, *sweeps], check=True, stdout=subprocess.PIPE, text=True
        ).stdout
    curves: Curves = defaultdict(dict)
    for kind, depth, tokens, milliseconds in map(str.split, printed.splitlines()):
        curves[kind, int(depth)][int(tokens)] = float(milliseconds)
    return curves


def cliffs(curve: Curve) -> list[str]:
    found = []
    for tokens, time in curve.items():
        quickest = min((larger for larger in curve if larger >= tokens), key=curve.__getitem__)
        if time > 1.05 * curve[quickest]:
            found.append(f"{tokens} is {time / curve[quickest] - 1:.0%} over {quickest}")
        if time > 1.25 * curve.get(tokens - 1, time):
            found.append(f"{tokens} is {time / curve[tokens - 1] - 1:.0%} over {tokens - 1}")
    return found


def draw(results: dict[str, Curves], card: str, path: Path) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, grid = pyplot.subplots(2, 2, figsize=(9, 6.4), sharex=True, layout="constrained")
    for axes, (model, curves) in zip(grid.flat, results.items(), strict=False):
        for depth, style in (0, "-"), (DEEP, ":"):
            curve = curves["run", depth]
            rates = [1000 * tokens / time for tokens, time in curve.items()]
            axes.loglog(list(curve), rates, style, color="tab:blue", label=f"kerf on {card}, at depth {depth:,}")
        axes.loglog(
            LLAMA_SIZES, LLAMA_ON_H100[model], "o--", color="tab:orange", label="llama.cpp on an H100, at depth 0"
        )
        axes.set_title(model)
        axes.set_xticks([4, 16, 64, 256, 1024, 4096])
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter("{x:,.0f}")
    figure.supxlabel("tokens in the step")
    figure.supylabel("tokens per second")
    grid[1, 1].legend(loc="lower right", fontsize="small")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("steps_bench", type=Path, help="the program")
    cli.add_argument("folder", type=Path, help="for one model at a time, of up to 20 GB")
    cli.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    cli.add_argument("--activations", choices=["auto", "8", "16"], default="auto")
    cli.add_argument("--plot", type=Path, help="the picture to write")
    cli.add_argument("--card", default="this card", help="its name in the picture")
    options = cli.parse_args()
    results = {}
    for model in options.models:
        curves = results[model] = measure(options.steps_bench, model, options.folder, options.activations)
        print(f"\n| {model}: tokens |", " | ".join(f"{kind} at {depth}, ms" for kind, depth in curves), "|")
        print("|---" * (len(curves) + 1) + "|")
        for tokens in SIZES:
            print(
                f"| {tokens} |",
                " | ".join(f"{own[tokens]:.2f}" if tokens in own else "" for own in curves.values()),
                "|",
            )
        for (kind, depth), curve in curves.items():
            print(f"Cliffs of {kind} at {depth}:", ", ".join(cliffs(curve)) or "none", flush=True)
    if options.plot:
        draw(results, options.card, options.plot)


if __name__ == "__main__":
    main()
