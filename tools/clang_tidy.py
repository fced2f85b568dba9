"""Runs clang-tidy on the C++ files of a configured build, except those that were clean before and have not changed.

A clean result is remembered under ~/.cache/kerf by a hash of all that decides it: the source, every header that it
includes, the flags, .clang-tidy, this script and clang-tidy's version. Paths count from the repository's root, so
clones share their results.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerf" / "clang-tidy"
# Version 22 leaves system headers alone, which makes it four times as fast.
CLANG_TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
# The build's flags name warnings that only GCC has. It also finds what is deprecated, without blaming its own library.
EXTRA_FLAGS = ["-Werror", "-Wno-unknown-warning-option", "-Wno-deprecated-declarations"]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def checker() -> list[str]:
    version = [line for line in output_of([CLANG_TIDY, "--version"]).splitlines() if "version" in line]
    return [*version, content_hash(ROOT / ".clang-tidy"), content_hash(Path(__file__))]


def fingerprint(source: str, compiler: str, flags: list[str]) -> str:
    # Whole files are hashed: the preprocessor's output would lose NOLINT comments and the definitions of macros.
    rule = output_of([compiler, *flags, "-M", source])
    files = shlex.split(rule.replace("\\\n", " "))[1:]
    parts = [*checker(), *flags, *files, *(content_hash(Path(file)) for file in files)]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(entry: dict[str, str]) -> str:
    """Takes an entry of compile_commands.json, and gives "unchanged", "clean" or "failed"."""
    source = entry["file"]
    compiler, *arguments = shlex.split(entry["command"])
    flags = [flag for flag in arguments[: arguments.index("-o")] if flag not in EXTRA_FLAGS]
    try:
        stamp = CACHE / fingerprint(source, compiler, flags)
    except subprocess.CalledProcessError:
        return "failed"  # the compiler has said why
    if stamp.exists():
        return "unchanged"
    command = [CLANG_TIDY, "--quiet", source, "--", *flags, *EXTRA_FLAGS]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if result.returncode != 0:
        print(f"{os.path.relpath(source, ROOT)}:\n{result.stdout}", flush=True)
        return "failed"
    stamp.touch()
    return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="check only these files or folders")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    entries = [
        entry
        for entry in json.loads((options.build / "compile_commands.json").read_text())
        if entry["file"].endswith(".cpp")
        and any(Path(entry["file"]).resolve().is_relative_to(path.resolve()) for path in options.paths)
    ]
    if not entries:
        parser.error("the build compiles no such file")
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(check, entries))
    print(", ".join(f"{results.count(kind)} {kind}" for kind in ("clean", "unchanged", "failed")), "files")
    return int("failed" in results)


if __name__ == "__main__":
    sys.exit(main())
