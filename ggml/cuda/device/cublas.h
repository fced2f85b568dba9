// The one cuBLAS call that kerf makes. The library is loaded at run time, and kerf works without it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

namespace kerf::cuda {

class Cublas {
public:
    static constexpr uint64_t kWorkspaceBytes = 32 << 20;

    // Null if the library is not installed or does not work on this card, or KERF_CUBLAS is 0.
    static std::unique_ptr<Cublas> open(cudaStream_t stream, void* workspace);
    Cublas(const Cublas&) = delete;
    Cublas& operator=(const Cublas&) = delete;
    ~Cublas();

    // out [tokens, rows] (f32) = x [tokens, cols] w^T, with w [rows, cols]; both f16, summed in f32.
    struct Product {
        const void *w, *x;
        float* out;
        int rows, cols, tokens;
        int x_stride, out_stride;  // in elements
    };
    void multiply(const Product& product) const;

private:
    Cublas() = default;

    void* handle_ = nullptr;
    int device_ = 0;  // which the handle belongs to
};

}  // namespace kerf::cuda
