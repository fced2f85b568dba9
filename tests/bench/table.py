#!/usr/bin/env python3
"""Print the tables of docs/performance.md for this machine, making the random-weight files that they need.

The GPU's tables come first, if kerf finds a card, and then the CPU's. Given a llama-bench, it runs beside kerf on
each GGUF file, and its figures follow in brackets. Files already in the folder are used as they are.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path


@dataclass(frozen=True)
class File:
    name: str
    synth: str  # the arguments of synth.py
    peer: str = ""  # the GGUF file of the same model


@dataclass(frozen=True)
class Test:
    prompt: int = 0
    generated: int = 0
    depth: int = 0


Rates = dict[Test, float]  # tokens per second

GPU_FILES = [
    File("gpt-oss-20b.gguf", "gpt-oss-20b --format gguf"),
    File("qwen3.6-35b-a3b.gguf", "qwen3.6-35b-a3b --format gguf"),
    File("qwen3.5-9b.gguf", "qwen3.5-9b --format gguf"),
    File("gemma-4-26b-a4b.gguf", "gemma-4-26b-a4b --format gguf"),
    File("gemma-4-31b.gguf", "gemma-4-31b --format gguf"),
]
SAFETENSORS = [
    File("gpt-oss-20b-mxfp4", "gpt-oss-20b --format mxfp4", "gpt-oss-20b.gguf"),
    File("qwen3.6-35b-a3b-autoround", "qwen3.6-35b-a3b --format autoround", "qwen3.6-35b-a3b.gguf"),
    File("qwen3.5-9b-fp8", "qwen3.5-9b --format fp8", "qwen3.5-9b.gguf"),
    File("qwen3.5-9b-bf16", "qwen3.5-9b --format bf16", "qwen3.5-9b.gguf"),
]
CPU_FILES = [
    File("qwen3.5-0.8b-q4_k.gguf", "qwen3.5-0.8b --format gguf --type q4_k"),
    File("qwen3.5-0.8b-q8_0.gguf", "qwen3.5-0.8b --format gguf --type q8_0"),
    File("qwen3.6-35b-a3b-8-layers.gguf", "qwen3.6-35b-a3b --format gguf --layers 8"),
    File("gpt-oss-20b-8-layers.gguf", "gpt-oss-20b --format gguf --layers 8"),
]
CPU_SAFETENSORS = [
    File("qwen3.6-35b-a3b-8-layers-autoround", "qwen3.6-35b-a3b --format autoround --layers 8", CPU_FILES[2].name),
    File("gpt-oss-20b-8-layers-mxfp4", "gpt-oss-20b --format mxfp4 --layers 8", CPU_FILES[3].name),
]
DECODE = Test(generated=128)
GPU_TESTS = {
    "Decode": DECODE,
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

    def make(self, files: list[File]) -> None:
        """Beside each file goes the number of bytes that a token reads, which also marks it as whole."""
        self.options.folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.make_one, [file for file in files if not self.marker(file.name).exists()]))

    def make_one(self, file: File) -> None:
        print(f"making {self.path(file.name)}", file=sys.stderr)
        model, *flags = file.synth.split()
        printed = output_of(sys.executable, Path(__file__).with_name("synth.py"), model, self.path(file.name), *flags)
        self.marker(file.name).write_text(printed.split()[-1])

    def path(self, name: str) -> Path:
        return Path(self.options.folder, name)

    def marker(self, name: str) -> Path:
        return self.path(name + ".bytes-per-token")

    def gigabytes(self, name: str) -> float:
        return int(self.marker(name).read_text()) / 1e9

    def placement(self) -> list[str]:
        return ["--devices", self.device, "-t", str(self.options.threads)]

    def kerf(self, name: str, tests: list[Test], *flags: str) -> Rates:
        command = [self.options.kerf, "bench", self.path(name), *self.placement(), "--json"]
        rows = json.loads(output_of(*command, "-r", self.repeats, *flags_for(tests), *flags))
        return {Test(row["prompt"], row["generated"], row["depth"]): row["tokens_per_second"] for row in rows}

    def llama(self, name: str, tests: list[Test]) -> Rates:
        """The best of the batch sizes tried."""
        flags = f"-ngl 0 -t {self.options.threads}" if self.device == "cpu" else "-ngl 99 -fa 1 -b 4096 -ub 2048,4096"
        command = [self.options.llama_bench, "-m", self.path(name), "-o", "json", "-r", self.repeats]
        best: Rates = {}
        for row in json.loads(output_of(*command, *flags.split(), *flags_for(tests))):
            test = Test(row["n_prompt"], row["n_gen"], row["n_depth"])
            best[test] = max(best.get(test, 0), row["avg_ts"])
        return best

    def memory_limit(self, name: str, tests: list[Test]) -> Rates:
        """How fast those tests would decode if they read the file as fast as the CPU can read anything."""
        limit = float(output_of(self.options.bandwidth_bench, self.options.threads)) / self.gigabytes(name)
        return {test: limit for test in tests if test.generated}

    def first_token_seconds(self, name: str) -> float:
        start = time.monotonic()
        command = [self.options.kerf, "run", self.path(name), "--raw", "Hi", *self.placement()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            if process.stdout is None or not process.stdout.read(1):
                sys.exit(f"kerf run {self.path(name)} printed nothing")
            seconds = time.monotonic() - start
            process.terminate()
        return seconds

    def peak_memory_share(self, name: str) -> float:
        """The peak resident size of a prefill and a decode, over the file's size and the planned cache and scratch."""
        path, flags = self.path(name), [*self.placement(), "--ctx", "512"]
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

    def speed_table(self, files: list[File], columns: dict[str, Test]) -> dict[str, Rates]:
        self.make(files)
        probes = self.device == "cpu" and self.options.bandwidth_bench
        print_header("File", "GB per token", *columns, "First token", *(["Of the read bandwidth"] if probes else []))
        results: dict[str, Rates] = {}
        for file in files:
            ours: Rates = {}
            theirs: Rates = {}
            limits: Rates = {}
            for depth in sorted({test.depth for test in columns.values()}):
                tests = [test for test in columns.values() if test.depth == depth]
                rival = partial(self.llama, file.name, tests) if self.options.llama_bench else dict
                probe = partial(self.memory_limit, file.name, tests) if probes else dict
                own, other, limit = self.in_turns(partial(self.kerf, file.name, tests), rival, probe)
                ours |= own
                theirs |= other
                limits |= limit
            size, seconds = self.gigabytes(file.name), self.first_token_seconds(file.name)
            cells = [rate(ours[test]) + (f" ({rate(theirs[test])})" if theirs else "") for test in columns.values()]
            shares = [f"{ours[test] / limit:.0%} of {limit * size:.1f} GB/s" for test, limit in limits.items()]
            print_row(file.name, f"{size:.2f}", *cells, f"{seconds:.1f} s", *shares)
            results[file.name] = ours
        return results

    def gpu_tables(self) -> None:
        alone = {name: rates[DECODE] for name, rates in self.speed_table(GPU_FILES, GPU_TESTS).items()}
        print_header("File", "Decode, 8 sequences", "Times one sequence")
        for file in GPU_FILES:
            together = self.kerf(file.name, [DECODE], "--parallel", "8")[DECODE]
            print_row(file.name, rate(together), f"{together / alone[file.name]:.2f}")
        self.safetensors_table(SAFETENSORS, DECODE)

    def cpu_tables(self) -> None:
        self.speed_table(CPU_FILES, CPU_TESTS)
        print_header("File", "Peak memory, of the file and the planned cache and scratch")
        for file in CPU_FILES:
            print_row(file.name, f"{self.peak_memory_share(file.name):.2f}")
        self.safetensors_table(CPU_SAFETENSORS, CPU_TESTS["Decode"])

    def safetensors_table(self, files: list[File], test: Test) -> None:
        self.make(files)
        print_header("Checkpoint", "GB per token", "Decode", "Bytes per second, of the GGUF's")
        for file in files:
            own, peer = self.in_turns(partial(self.kerf, file.name, [test]), partial(self.kerf, file.peer, [test]))
            size = self.gigabytes(file.name)
            share = own[test] * size / (peer[test] * self.gigabytes(file.peer))
            print_row(file.name, f"{size:.2f}", rate(own[test]), f"{share:.0%}")


def rate(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.0f}" if tokens_per_second >= 100 else f"{tokens_per_second:.1f}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("kerf", type=Path, help="the program")
    cli.add_argument("folder", type=Path, help="for the files: 135 GB for a GPU, 22 GB for the CPU")
    cli.add_argument("--device", help="cpu or cuda:N (default: cuda:0 if there is one, and the CPU)")
    cli.add_argument("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 8), help="of both engines")
    cli.add_argument("--llama-bench", help="llama.cpp's program")
    cli.add_argument("--bandwidth-bench", help="the program that measures how fast the CPU reads memory")
    cli.add_argument("--repeats", type=int, default=5)
    options = cli.parse_args()
    default = ["cuda:0", "cpu"] if "cuda:0" in output_of(options.kerf, "devices") else ["cpu"]
    for device in [options.device] if options.device else default:
        bench = Bench(options, device)
        if device == "cpu":
            bench.cpu_tables()
        else:
            bench.gpu_tables()


if __name__ == "__main__":
    main()
