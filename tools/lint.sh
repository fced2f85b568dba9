#!/bin/sh
# What `make lint` runs. Every check runs even if an earlier one failed.
#
# Usage: tools/lint.sh BUILD_FOLDER JOBS
set -eu
cd "$(dirname "$0")/.."

if ! cmp -s tools/lint-requirements.txt .venv/installed.txt; then
    echo "kerf: installing ruff and mypy in .venv"
    python3 -m venv .venv
    .venv/bin/pip install --quiet --requirement tools/lint-requirements.txt
    cp tools/lint-requirements.txt .venv/installed.txt
fi

# sources ENDINGS lists the files outside build folders and hidden ones.
sources() {
    find . \( -path './build*' -o -path './.*' \) -prune -o -type f -print | grep -E "\.($1)\$" | sort
}

failed=""
check() {
    name=$1
    shift
    echo "== $name"
    "$@" || failed="$failed, $name"
}

check clang-format clang-format --dry-run --Werror $(sources 'h|cpp|cuh|cu')
check "ruff check" .venv/bin/ruff check $(sources py)
check "ruff format" .venv/bin/ruff format --diff $(sources py)
check mypy .venv/bin/mypy $(sources py)
check clang-tidy .venv/bin/python tools/clang_tidy.py --jobs "$2" "$1"

if [ -n "$failed" ]; then
    echo "kerf: lint failed:${failed#,}" >&2
    exit 1
fi
