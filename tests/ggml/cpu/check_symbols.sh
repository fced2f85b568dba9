#!/bin/sh
# Usage: check_symbols.sh NM OBJECT...
# Fails if an object that was compiled for one instruction set offers a function to the linker, which might then give
# that copy to code that runs on any CPU.
set -eu
nm=$1
shift
symbols=$("$nm" --defined-only --extern-only --demangle "$@")
echo "$symbols" | grep -q 'kPortableKernels'
# Clang's helper is the same few instructions under any flags.
! echo "$symbols" | grep -v __clang_call_terminate | grep -E '^[0-9a-f]+ [TW] '
