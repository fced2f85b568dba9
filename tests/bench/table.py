#!/usr/bin/env python3
"""Print the tables of docs/performance.md for this machine, making the random-weight files that they need.

The GPU's tables come first, if kerf finds a card, and then the CPU's. Given a llama-bench, it runs beside kerf on
each GGUF file, and its figures follow in brackets. Each file is deleted as soon as it has been measured.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path


@dataclass(frozen=True)
class Model:
    name: str  # as synth.py knows it
    flags: str = ""  # more of its arguments
    checkpoints: tuple[str, ...] = ()  # safetensors formats to compare with the GGUF file


@dataclass(frozen=True)
class File:
    title: str
    path: Path
    gigabytes: float  # that a token reads


@dataclass(frozen=True)
class Test:
    prompt: int = 0
    generated: int = 0
    depth: int = 0


Rates = dict[Test, float]  # tokens per second
Row = dict[str, str]  # cells, by their column's title

GPU_MODELS = [
    Model("gpt-oss-20b", checkpoints=("mxfp4",)),
    Model("qwen3.6-35b-a3b", checkpoints=("autoround",)),
    Model("qwen3.5-9b", checkpoints=("fp8", "bf16")),
    Model("gemma-4-26b-a4b"),
    Model("gemma-4-31b"),
]
CPU_MODELS = [
    Model("qwen3.5-0.8b", "--type q4_k"),
    Model("qwen3.5-0.8b", "--type q8_0"),
    Model("qwen3.6-35b-a3b", "--layers 8", ("autoround",)),
    Model("gpt-oss-20b", "--layers 8", ("mxfp4",)),
]
GPU_TESTS = {
    "Decode": Test(generated=128),
    "Decode at depth 32768": Test(generated=128, depth=32768),
    "Prefill 512": Test(prompt=512),
    "Prefill 4096": Test(prompt=4096),
}
CPU_TESTS = {"Decode": Test(generated=48), "Prefill 512": Test(prompt=512)}


def output_of(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(result.args)} failed:\n{result.stderr}")
    return result.stdout


def flags_for(tests: list[Test]) -> list[str]:
    """The tests share a depth."""
    prompts = ",".join(str(test.prompt) for test in tests if test.prompt) or "0"
    generated = ",".join(str(test.generated) for test in tests if test.generated) or "0"
    return ["-p", prompts, "-n", generated, "-d", str(tests[0].depth)]


class Bench:
    def __init__(self, options: argparse.Namespace, device: str) -> None:
        self.options = options
        self.device = device
        # A CPU's speed wanders, so there the repeats are separate runs, which take turns with those of the rival.
        self.rounds: int = options.repeats if device == "cpu" else 1
        self.repeats: int = 1 if device == "cpu" else options.repeats

    @contextmanager
    def made(self, model: Model, form: str) -> Iterator[File]:
        flags = [*model.flags.split(), "--format", form]
        self.options.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.options.folder) as folder:
            path = Path(folder, f"model.{form}")
            printed = output_of(sys.executable, Path(__file__).with_name("synth.py"), model.name, path, *flags)
            yield File(" ".join([model.name, *flags]), path, int(printed.split()[-1]) / 1e9)

    def placement(self) -> list[str]:
        return ["--devices", self.device, "-t", str(self.options.threads)]

    def kerf(self, file: File, tests: list[Test], *flags: str) -> Rates:
        command = [self.options.kerf, "bench", file.path, *self.placement(), "--json"]
        rows = json.loads(output_of(*command, "-r", self.repeats, *flags_for(tests), *flags))
        return {Test(row["prompt"], row["generated"], row["depth"]): row["tokens_per_second"] for row in rows}

    def llama(self, file: File, tests: list[Test]) -> Rates:
        """The best of the batch sizes tried."""
        flags = f"-ngl 0 -t {self.options.threads}" if self.device == "cpu" else "-ngl 99 -fa 1 -b 4096 -ub 2048,4096"
        command = [self.options.llama_bench, "-m", file.path, "-o", "json", "-r", self.repeats]
        best: Rates = {}
        for row in json.loads(output_of(*command, *flags.split(), *flags_for(tests))):
            test = Test(row["n_prompt"], row["n_gen"], row["n_depth"])
            best[test] = max(best.get(test, 0), row["avg_ts"])
        return best

    def memory_limit(self, file: File, tests: list[Test]) -> Rates:
        """How fast those tests would decode if they read the file as fast as the CPU can read anything."""
        limit = float(output_of(self.options.bandwidth_bench, self.options.threads)) / file.gigabytes
        return {test: limit for test in tests if test.generated}

    def first_token_seconds(self, file: File) -> float:
        start = time.monotonic()
        command = [self.options.kerf, "run", file.path, "--raw", "Hi", *self.placement()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            if process.stdout is None or not process.stdout.read(1):
                sys.exit(f"kerf run {file.path} printed nothing")
            seconds = time.monotonic() - start
            process.terminate()
        return seconds

    def peak_memory_share(self, file: File) -> float:
        """The peak resident size of a prefill and a decode, over the file's size and the planned cache and scratch."""
        path, flags = file.path, [*self.placement(), "--ctx", "512"]
        planned = json.loads(output_of(self.options.kerf, "plan", path, *flags, "--json"))["devices"][0]
        command = [self.options.kerf, "bench", path, *flags, "-r", "1", *flags_for(list(CPU_TESTS.values()))]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode != 0:
            sys.exit(f"kerf bench {path} failed")
        return float(usage.ru_maxrss * 1024 / (path.stat().st_size + planned["cache"] + planned["scratch"]))

    def in_turns(self, *runs: Callable[[], Rates]) -> list[Rates]:
        """The medians of each run."""
        rounds = [[run() for run in runs] for _ in range(self.rounds)]
        return [
            {test: statistics.median(rates[test] for rates in own) for test in own[0]}
            for own in zip(*rounds, strict=True)
        ]

    def speed_cells(self, file: File, columns: dict[str, Test]) -> Row:
        probes = self.device == "cpu" and self.options.bandwidth_bench
        ours: Rates = {}
        theirs: Rates = {}
        limits: Rates = {}
        for depth in sorted({test.depth for test in columns.values()}):
            tests = [test for test in columns.values() if test.depth == depth]
            rival = partial(self.llama, file, tests) if self.options.llama_bench else dict
            probe = partial(self.memory_limit, file, tests) if probes else dict
            own, other, limit = self.in_turns(partial(self.kerf, file, tests), rival, probe)
            ours |= own
            theirs |= other
            limits |= limit
        row = {title: rate(ours[t]) + (f" ({rate(theirs[t])})" if theirs else "") for title, t in columns.items()}
        for test, most in limits.items():
            row["Of the read bandwidth"] = f"{ours[test] / most:.0%} of {most * file.gigabytes:.1f} GB/s"
        return row

    def file_row(self, file: File, columns: dict[str, Test]) -> Row:
        row = heading(file) | self.speed_cells(file, columns)
        row["First token"] = f"{self.first_token_seconds(file):.1f} s"
        if self.device == "cpu":
            row["Peak memory, as a ratio"] = f"{self.peak_memory_share(file):.2f}"
        else:
            decode = columns["Decode"]
            row["Decode, 8 sequences"] = rate(self.kerf(file, [decode], "--parallel", "8")[decode])
        return row

    def checkpoint_row(self, checkpoint: File, gguf: File, test: Test) -> Row:
        own, peer = self.in_turns(partial(self.kerf, checkpoint, [test]), partial(self.kerf, gguf, [test]))
        share = own[test] * checkpoint.gigabytes / (peer[test] * gguf.gigabytes)
        return heading(checkpoint) | {"Decode": rate(own[test]), "Bytes per second, of the GGUF's": f"{share:.0%}"}

    def print_tables(self) -> None:
        models, columns = (CPU_MODELS, CPU_TESTS) if self.device == "cpu" else (GPU_MODELS, GPU_TESTS)
        checkpoint_rows: list[Row] = []
        for model in models:
            with self.made(model, "gguf") as gguf:
                print_row(self.file_row(gguf, columns), first=model == models[0])
                for form in model.checkpoints:
                    with self.made(model, form) as checkpoint:
                        checkpoint_rows.append(self.checkpoint_row(checkpoint, gguf, columns["Decode"]))
        for row in checkpoint_rows:
            print_row(row, first=row == checkpoint_rows[0])


def heading(file: File) -> Row:
    return {"File": file.title, "GB per token": f"{file.gigabytes:.2f}"}


def rate(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.0f}" if tokens_per_second >= 100 else f"{tokens_per_second:.1f}"


def print_row(row: Row, first: bool) -> None:
    if first:
        print("\n|", " | ".join(row), "|\n|" + "---|" * len(row))
    print("|", " | ".join(row.values()), "|", flush=True)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("kerf", type=Path, help="the program")
    cli.add_argument("folder", type=Path, help="for the files: 40 GB for a GPU, 13 GB for the CPU")
    cli.add_argument("--device", help="cpu or cuda:N (default: cuda:0 if there is one, and the CPU)")
    cli.add_argument("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 8), help="of both engines")
    cli.add_argument("--llama-bench", help="llama.cpp's program")
    cli.add_argument("--bandwidth-bench", help="the program that measures how fast the CPU reads memory")
    cli.add_argument("--repeats", type=int, default=5)
    options = cli.parse_args()
    default = ["cuda:0", "cpu"] if "cuda:0" in output_of(options.kerf, "devices") else ["cpu"]
    for device in [options.device] if options.device else default:
        Bench(options, device).print_tables()


if __name__ == "__main__":
    main()
