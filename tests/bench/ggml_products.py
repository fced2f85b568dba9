#!/usr/bin/env python3
"""Print the tokens per second at which llama.cpp's CPU kernels multiply by all matrices in a dense model's layers.

That is a bound on llama.cpp's speed for types that it does not repack, such as IQ and TQ. It needs only the ggml-cpu
library, from its build or from Ollama, and the gguf package. It uses one thread and counts CPU time.
"""

import argparse
import ctypes
import time
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import gguf
import numpy as np


class ContextOptions(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("without_data", c_bool))


def tokens_per_second(ggml: ctypes.CDLL, matrices: list[gguf.ReaderTensor], tokens: int, repeats: int) -> float:
    def pointer(function: str, *arguments: object) -> c_void_p:
        call = ggml[function]
        call.restype = c_void_p
        return c_void_p(call(*arguments))

    def tensor(kind: int, cols: int, data: np.ndarray) -> c_void_p:
        made = pointer("ggml_new_tensor_2d", context, c_int(kind), c_int64(cols), c_int64(len(data)))
        ctypes.memmove(pointer("ggml_get_data", made), data.ctypes.data, data.nbytes)
        return made

    context = pointer("ggml_init", ContextOptions(sum(matrix.n_bytes for matrix in matrices) + (1 << 30), None, False))
    graph = pointer("ggml_new_graph", context)
    for matrix in matrices:
        cols = int(matrix.shape[0])
        inputs = tensor(gguf.GGMLQuantizationType.F32, cols, np.random.default_rng(0).random((tokens, cols), "f4"))
        product = pointer("ggml_mul_mat", context, tensor(matrix.tensor_type, cols, matrix.data), inputs)
        ggml.ggml_build_forward_expand(graph, product)
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        if ggml.ggml_graph_compute_with_ctx(context, graph, 1) != 0:
            raise RuntimeError("ggml could not compute the graph")
        seconds.append(time.process_time() - start)
    ggml.ggml_free(context)
    return tokens / min(seconds)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("library", type=Path, help="such as libggml-cpu-icelake.so")
    cli.add_argument("model", type=Path, help="a GGUF file")
    cli.add_argument("--prompt", type=int, default=32, help="the tokens of a prefill")
    args = cli.parse_args()
    ggml = ctypes.CDLL(str(args.library))
    ggml.ggml_cpu_init()
    tensors = gguf.GGUFReader(args.model).tensors
    matrices = [t for t in tensors if t.name.startswith("blk.") and t.tensor_type != gguf.GGMLQuantizationType.F32]
    prefill, decode = tokens_per_second(ggml, matrices, args.prompt, 1), tokens_per_second(ggml, matrices, 1, 5)
    print(f"prefill {prefill:.1f}, decode {decode:.1f}")


if __name__ == "__main__":
    main()
