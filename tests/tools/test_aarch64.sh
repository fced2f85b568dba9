#!/bin/sh
# Cross-compiles the op tests for aarch64 and runs the NEON kernels under qemu. From apt it needs
# g++-aarch64-linux-gnu, qemu-user and googletest.
#
# Usage: tests/tools/test_aarch64.sh [--all]
# Emulation is slow, so the tests that take minutes there run only with --all. JOBS limits the build's parallelism.
set -eu
cd "$(dirname "$0")/../.."
build=$PWD/build/aarch64
jobs=${JOBS:-$(nproc)}

for tool in aarch64-linux-gnu-g++ qemu-aarch64; do
    if ! command -v $tool >/dev/null; then
        echo "$tool is missing; run: sudo apt-get install g++-aarch64-linux-gnu qemu-user googletest" >&2
        exit 1
    fi
done

configure() {
    cmake -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ "$@"
}

if [ ! -f "$build/prefix/lib/libgtest_main.a" ]; then
    configure -S /usr/src/googletest -B "$build/googletest" -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
        -DBUILD_GMOCK=OFF -DCMAKE_INSTALL_PREFIX="$build/prefix" -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_INSTALL_MESSAGE=NEVER
    cmake --build "$build/googletest" -j "$jobs" --target install
fi

# The upper layers look for libraries and headers when they are configured. The host's will do: only ggml/ and base/ are built.
host=$(c++ -print-multiarch)
configure -S . -B "$build/kerf" -DKERF_TESTS=ON -DKERF_CUDA=OFF -DKERF_WERROR=ON \
    -DGTest_DIR="$build/prefix/lib/cmake/GTest" -DCMAKE_LIBRARY_PATH="/usr/lib/$host" \
    -DCMAKE_INCLUDE_PATH="/usr/include/$host" -DCMAKE_CXX_FLAGS="-idirafter /usr/include/$host"
cmake --build "$build/kerf" -j "$jobs" --target ggml_test cpu_test

# run CPU PROGRAM FILTER. A filter that matches nothing fails, as it would if the dot product went undetected.
run() {
    echo "$2 on $1"
    log=$build/$2.log
    qemu-aarch64 -cpu "$1" -L /usr/aarch64-linux-gnu "$build/kerf/tests/$2" --gtest_filter="$3" >"$log" 2>&1 ||
        { cat "$log"; exit 1; }
    grep -E 'PASSED.* [1-9][0-9]* test' "$log"
}

slow='*RandomLinear*:*RandomExpert*:*WideLayers*:*DeepInAContext*:*SamplingFollows*'
if [ "${1:-}" = --all ]; then slow=none; fi
run neoverse-n1 cpu_test '*/neon'
run neoverse-n1 ggml_test "*/neon-$slow"
# A core without the dot product must get the portable kernels, and meet no instruction that it lacks.
run cortex-a72 cpu_test 'CpuBackend.*:*Threads*'
