#!/usr/bin/env python3
"""Print how much faster SmolLM2-1.7B-Instruct replies with drafts, on one core and with greedy sampling.

Times are the process's CPU time from the reply's first token to its last, so other programs disturb them little.
"""

import argparse
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

MODEL, DRAFTER = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
CART = """\
class Cart:
    def __init__(self, tax_rate):
        self.items = {}
        self.tax_rate = tax_rate

    def add(self, name, price, count=1):
        if count < 1:
            raise ValueError("count must be positive")
        self.items[name] = (price, count)

    def remove(self, name):
        del self.items[name]

    def price(self):
        total = 0
        for price, count in self.items.values():
            total += price * count
        return round(total * (1 + self.tax_rate), 2)
"""
WORDS = """\
import sys
from collections import Counter


def read_words(path):
    with open(path, encoding="utf-8") as source:
        return [word.strip(".,;:!?").lower() for word in source.read().split()]


def report(path, limit=10):
    counts = Counter(read_words(path))
    width = max(len(word) for word in counts)
    for word, count in counts.most_common(limit):
        print(word.ljust(width), count)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        report(argument)
"""
EDIT = "```python\n{}```\nRename {}, and reply with the whole file."
TASKS = {
    "variable": (EDIT.format(CART, "the variable total to subtotal"), "lookup"),
    "function": (EDIT.format(WORDS, "the function read_words to load_words"), "lookup"),
    "python": ("Write a Python class for a binary search tree, with insert and search.", DRAFTER),
    "c": ("Write quicksort in C.", DRAFTER),
}


@dataclass(frozen=True)
class Reply:
    text: bytes
    tokens: int
    seconds: float
    accepted: str


def cpu_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def reply_to(prompt: str, command: list[str]) -> Reply:
    with subprocess.Popen([*command, prompt], stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout is not None and process.stderr is not None
        text, times = b"", []
        while piece := process.stdout.read(4096):
            text += piece
            times.append(cpu_seconds(process.pid))
        log = process.stderr.read().decode()
    if not (timings := re.search(r"reply (\d+) tokens(?: \((\d+ of \d+) drafts)?", log)):
        sys.exit(log)
    return Reply(text, int(timings[1]), max(times) - times[0], timings[2] or "")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("kerf", help="the program")
    cli.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options, flags = cli.parse_known_args()
    command = [options.kerf, "run", MODEL, "--devices", "cpu", "-t", "1", "--temp", "0", "-n", "160", *flags]
    print("| Task | Tokens | Plain, tok/s | Drafted, tok/s | Ratio | Drafts accepted | Same text |\n|" + "---|" * 7)
    for task in options.tasks:
        prompt, drafter = TASKS[task]
        plain, drafted = (reply_to(prompt, [*command, "--draft", choice]) for choice in ("off", drafter))
        slow, fast = ((reply.tokens - 1) / reply.seconds for reply in (plain, drafted))
        cells = [task, plain.tokens, f"{slow:.1f}", f"{fast:.1f}", f"{fast / slow:.2f}", drafted.accepted]
        print("|", *(f"{cell} |" for cell in (*cells, "yes" if plain.text == drafted.text else "no")), flush=True)


if __name__ == "__main__":
    main()
