# A thin front for CMake. Each target first installs the apt packages that it needs and that are missing.
#
#   make          builds build/kerf, build/libkerf.so and build/libkerf.a
#   make run      downloads MODEL and streams its answer to PROMPT
#   make test     builds and runs the tests; those on real weights need KERF_TEST_MODEL=$(build/kerf pull MODEL)
#   make sanitize runs those tests on the CPU under AddressSanitizer and UndefinedBehaviorSanitizer
#   make fuzz     runs each of the FUZZERS for FUZZ_SECONDS, under the same two
#   make lint     checks the format, and runs clang-tidy, ruff and mypy
#   make bench    prints the speed tables, from random-weight models made in BENCH_DIR; LLAMA_BENCH adds llama.cpp.
#                 With a GPU it also times steps of every size, and draws them in build/steps.svg
#   make install  installs kerf and its libraries under PREFIX, with kerf.h, a pkg-config file and a CMake package
#   make package  puts the same in build/kerf-VERSION-linux-ARCH.tar.gz, by default for every card that kerf supports
#   make clean    removes the build

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT ?= Why is the sky blue?
# The cards to compile for, such as 86,90. By default, those of this machine.
CUDA_ARCH ?=
# More options for CMake, such as -DKERF_CUDA=OFF. The build folder remembers them.
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
BENCH_DIR ?= $(BUILD)/bench
LLAMA_BENCH ?=
FUZZERS ?= $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))
FUZZ_SECONDS ?= 600
# Regular expressions: only the tests whose names match the first run, less those that match the second.
TESTS ?=
SKIP ?=
JOBS ?= $(shell nproc)
BUILD = build

# These two reach kerf through the environment, so that neither make nor the shell interprets what they hold.
override MODEL := $(value MODEL)
override PROMPT := $(value PROMPT)
export MODEL PROMPT
export CMAKE_GENERATOR ?= Ninja

# CMake runs every time, to notice a new nvcc or card. It writes to stderr, so that stdout holds the results alone.
comma = ,
configure = cmake -S . -B $(BUILD) --log-level=NOTICE '-DKERF_CUDA_ARCH=$(subst $(comma),;,$(CUDA_ARCH))' \
            $(CMAKE_FLAGS) >&2
compile = cmake --build $(BUILD) -j $(JOBS) >&2 --target
# apt's numpy and matplotlib are for the system's Python, which need not be the first on the PATH.
numpy_python = $$(python3 -c 'import numpy, matplotlib' 2>/dev/null && echo python3 || echo /usr/bin/python3)

.PHONY: all run test sanitize fuzz lint bench install package clean
.NOTPARALLEL:
.SILENT:

all:
	tools/install_packages.sh build
	$(configure)
	$(compile) kerf kerf_shared kerf_static

run:
	tools/install_packages.sh build download
	$(configure)
	$(compile) kerf
	$(BUILD)/kerf run -- "$$MODEL" "$$PROMPT" </dev/null

test:
	tools/install_packages.sh build test
	$(configure) -DKERF_TESTS=ON
	$(compile) tests
	ctest --test-dir $(BUILD) -j $(JOBS) --progress --output-on-failure --no-tests=error --timeout 1200 \
	    $(if $(TESTS),--tests-regex '$(TESTS)') $(if $(SKIP),--exclude-regex '$(SKIP)')

sanitize fuzz: BUILD = build-sanitize
sanitize fuzz: override CMAKE_FLAGS += -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DKERF_CUDA=OFF \
                                       -DKERF_SANITIZE=address,undefined -DKERF_FUZZ=ON

sanitize:
	tools/install_packages.sh sanitize
	$(MAKE) --no-print-directory test BUILD=$(BUILD) 'CMAKE_FLAGS=$(CMAKE_FLAGS)'

fuzz:
	tools/install_packages.sh build test sanitize
	$(configure) -DKERF_TESTS=ON
	$(compile) $(FUZZERS:=_fuzzer)
	printf '%s\n' $(FUZZERS) | xargs -n 1 -P $(JOBS) tests/fuzz/run.sh $(BUILD) $(FUZZ_SECONDS)

lint:
	tools/install_packages.sh build test lint
	$(configure) -DKERF_TESTS=ON
	tools/lint.sh $(BUILD) $(JOBS)

bench:
	tools/install_packages.sh build test bench
	$(configure) -DKERF_TESTS=ON
	$(compile) kerf shapes_bench steps_bench bandwidth_bench
	$(numpy_python) tests/bench/table.py $(BUILD)/kerf '$(BENCH_DIR)' --bandwidth-bench $(BUILD)/tests/bandwidth_bench \
	    $(if $(LLAMA_BENCH),--llama-bench '$(LLAMA_BENCH)')
	$(BUILD)/tests/shapes_bench
	if $(BUILD)/kerf devices | grep -q cuda:0; then \
	    $(numpy_python) tests/bench/sweep.py $(BUILD)/tests/steps_bench '$(BENCH_DIR)' --plot $(BUILD)/steps.svg; fi

install: all
	cmake --install $(BUILD) --prefix '$(patsubst ~/%,$(HOME)/%,$(PREFIX))' >&2

package: CUDA_ARCH := $(or $(CUDA_ARCH),80-real$(comma)86-real$(comma)89-real$(comma)90-real$(comma)120)
package: all
	cpack --config $(BUILD)/CPackConfig.cmake >&2

clean:
	rm -rf $(BUILD)
