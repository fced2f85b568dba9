#!/bin/sh
# Runs a model on the first device alone, split by layers and split by tensors, and prints the perplexity and the speed
# of each. Exits with 1 if a split fails, or if the perplexities differ by more than 1%.
#
#   tools/check_split.sh MODEL [DEVICES [OPTION...]]
#
# DEVICES is cuda:0,cuda:1 by default. The options go to every command. KERF names the program, if not build/kerf.
set -eu

if [ $# -lt 1 ]; then
    echo "usage: $0 MODEL [DEVICES [OPTION...]]" >&2
    exit 2
fi
root=$(dirname "$0")/..
kerf=${KERF:-$root/build/kerf}
model=$1
devices=${2:-cuda:0,cuda:1}
shift $(($# < 2 ? 1 : 2))

row() { printf '%-16s %14s %14s %14s\n' "$@"; }

reference=""
measure() {
    name=$1
    shift
    scored=$("$kerf" perplexity "$model" -f "$root/tests/data/perplexity.txt" "$@") || return
    timed=$("$kerf" bench "$model" -p 512 -n 128 -r 3 "$@") || return
    perplexity=$(echo "$scored" | awk '{ print $2 }')
    row "$name" "$perplexity" $(echo "$timed" | awk 'NR > 1 { print $4 }')
    reference=${reference:-$perplexity}
    if ! awk -v a="$perplexity" -v b="$reference" 'BEGIN { exit !(a > 0.99 * b && a < 1.01 * b) }'; then
        echo "kerf: the perplexity $name, $perplexity, differs from $reference" >&2
        exit 1
    fi
}

row "" perplexity "prefill tok/s" "decode tok/s"
first=${devices%%,*}
measure "$first alone" --devices "$first" "$@" || echo "$first alone cannot run it, so the splits are compared with each other"
measure "by layers" --devices "$devices" --split-mode layer "$@" || exit 1
measure "by tensors" --devices "$devices" --split-mode tensor "$@" || exit 1
echo "The results agree."
