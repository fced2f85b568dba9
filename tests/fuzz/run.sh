#!/bin/sh
# Runs one fuzzer, with NAME.dict if there is one. Its corpus, its log and any input that broke it stay in
# BUILD_FOLDER/fuzz, and the next run goes on from that corpus.
#
# Usage: tests/fuzz/run.sh BUILD_FOLDER SECONDS NAME
set -eu
cd "$(dirname "$0")/../.."

program=$1/tests/$3_fuzzer
stem=$1/fuzz/$3
dictionary=tests/fuzz/$3.dict
[ -f "$dictionary" ] || dictionary=""
mkdir -p "$stem"

if "$program" -max_total_time="$2" -timeout=20 -rss_limit_mb=3072 -malloc_limit_mb=1024 \
    ${dictionary:+-dict="$dictionary"} -artifact_prefix="$stem-" "$stem" >"$stem.log" 2>&1; then
    echo "$3: $(grep '^Done' "$stem.log"), no fault"
else
    tail -n 40 "$stem.log"
    echo "$3: FAILED. To see it again, give $program the input named above"
    exit 1
fi
