#include "ggml/cuda/device/cublas.h"

#include <library_types.h>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/os/shared_library.h"
#include "ggml/cuda/device/api.h"

namespace kerf::cuda {
namespace {

// Declared here, so that building needs no cuBLAS headers. Enumerations are passed as the ints that they are.
struct Functions {
    static constexpr int kPlain = 0, kTransposed = 1, kCompute32F = 68, kDefaultAlgorithm = -1, kAllocationFailed = 3;

    int (*create)(void**);
    int (*destroy)(void*);
    int (*set_stream)(void*, cudaStream_t);
    int (*set_workspace)(void*, void*, size_t);
    int (*gemm)(void*, int, int, int, int, int, const void*, const void*, int, int, const void*, int, int, const void*,
                void*, int, int, int, int);
};

const std::optional<Functions>& functions() {
    static const std::optional<Functions> loaded = []() -> std::optional<Functions> {
        const std::string name = text("libcublas.so.{}", CUDART_VERSION / 1000);
        const auto library =
            SharedLibrary::open({name, KERF_CUDA_LIBRARY_DIR "/" + name, "/usr/local/cuda/lib64/" + name});
        if (!library) return std::nullopt;
        Functions found{};
        library->bind(found.create, "cublasCreate_v2");
        library->bind(found.destroy, "cublasDestroy_v2");
        library->bind(found.set_stream, "cublasSetStream_v2");
        library->bind(found.set_workspace, "cublasSetWorkspace_v2");
        library->bind(found.gemm, "cublasGemmEx");
        return found;
    }();
    return loaded;
}

void check(int status, std::string_view doing) {
    if (status != 0)
        throw Error(status == Functions::kAllocationFailed ? Status::out_of_memory : Status::device,
                    "cuBLAS failed with status {} while {}; KERF_CUBLAS=0 runs without it", status, doing);
}

}  // namespace

std::unique_ptr<Cublas> Cublas::open(cudaStream_t stream, void* workspace) {
    if (environment("KERF_CUBLAS") == "0" || !functions()) return nullptr;
    std::unique_ptr<Cublas> cublas(new Cublas);
    cublas->device_ = current_device();
    try {
        check(functions()->create(&cublas->handle_), "starting");
        check(functions()->set_stream(cublas->handle_, stream), "starting");
        // A release that is older than the card may start, and yet have no kernel for it.
        constexpr int kSide = 64;
        auto* const zeros = static_cast<float*>(workspace);
        cuda::check(cudaMemsetAsync(zeros, 0, sizeof(float) * kSide * kSide, stream), "trying cuBLAS");
        cublas->multiply({.w = zeros,
                          .x = zeros,
                          .out = zeros + kSide * kSide,
                          .rows = kSide,
                          .cols = kSide,
                          .tokens = kSide,
                          .x_stride = kSide,
                          .out_stride = kSide});
        check(functions()->set_workspace(cublas->handle_, workspace, kWorkspaceBytes), "starting");
    } catch (const Error&) {
        cudaGetLastError();
        return nullptr;
    }
    return cublas;
}

Cublas::~Cublas() {
    if (!handle_) return;
    const DeviceScope scope(device_, std::nothrow);
    functions()->destroy(handle_);
}

void Cublas::multiply(const Product& product) const {
    const auto& [w, x, out, rows, cols, tokens, x_stride, out_stride] = product;
    const float one = 1, zero = 0;
    // cuBLAS is column-major, and so sees each of these matrices transposed.
    check(functions()->gemm(handle_, Functions::kTransposed, Functions::kPlain, rows, tokens, cols, &one, w, CUDA_R_16F,
                            cols, x, CUDA_R_16F, x_stride, &zero, out, CUDA_R_32F, out_stride, Functions::kCompute32F,
                            Functions::kDefaultAlgorithm),
          "multiplying");
}

}  // namespace kerf::cuda
