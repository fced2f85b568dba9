// The best blocks of each token, by a radix select. A block of the grid takes a token. Scores are not negative, so
// their bits have their order. Three histograms, of 11, 10 and 10 bits, find the least score that is taken, and how
// many of those that equal it. Counting is exact in any order, so the result is the same in every run and on every
// rank.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/sparse/kernels.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 1024, kBins = 2 * kThreads, kDigits = 3, kDigitBits = 10;

// A thread's scores. A warp has consecutive blocks, in rounds of four to a lane. The first rounds stay in registers,
// which is all of them up to 32,768 blocks.
class Scores {
public:
    __device__ __forceinline__ Scores(const float* row, int count)
        : row_(row),
          count_(count),
          rounds_((count + 4 * kThreads - 1) / (4 * kThreads)),
          first_(warp() * rounds_ * 128 + 4 * lane()) {
#pragma unroll
        for (int round = 0; round < kHeld; ++round) held_[round] = load(round);
#pragma unroll
        for (int round = 0; round < kHeld; ++round) held_[round] = ranks(held_[round], round);
    }

    // Calls visit(the first of four blocks, their ranks), by whole warps and in rising order. A rank is a score's bits
    // plus one, and zero past the last block.
    template <class Visit>
    __device__ __forceinline__ void for_each(Visit visit) const {
        const auto visit_round = [&](int round, uint4 four) {
            const uint32_t all[4] = {four.x, four.y, four.z, four.w};
            visit(first_ + 128 * round, all);
        };
#pragma unroll
        for (int round = 0; round < kHeld; ++round)
            if (round < rounds_) visit_round(round, held_[round]);
#pragma unroll 2
        for (int round = kHeld; round < rounds_; ++round) visit_round(round, ranks(load(round), round));
    }

private:
    static constexpr int kHeld = 8;

    __device__ __forceinline__ uint4 load(int round) const {
        const int at = first_ + 128 * round;
        return __builtin_bit_cast(uint4, load_quad_if(round < rounds_ && at < count_, row_ + at));
    }

    __device__ __forceinline__ uint4 ranks(uint4 bits, int round) const {
        const int left = count_ - first_ - 128 * round;
        return {left > 0 ? bits.x + 1 : 0, left > 1 ? bits.y + 1 : 0, left > 2 ? bits.z + 1 : 0,
                left > 3 ? bits.w + 1 : 0};
    }

    const float* row_;
    int count_, rounds_, first_;
    uint4 held_[kHeld];
};

// The sum of what the warps before this one have posted.
__device__ __forceinline__ int before_warp(const int* posted) {
    return __reduce_add_sync(kWholeWarp, lane() < warp() ? posted[lane()] : 0);
}

__global__ void KERF_LATENCY_BOUND(kThreads) select_blocks(const __grid_constant__ IndexerArgs args) {
    __shared__ int histograms[kDigits][kBins], posted[2][32];
    __shared__ int2 found;  // a digit, and how many of the scores that have it are still wanted
    release_next_kernel();
    const int token = args.first_token + blockIdx.x, chosen = args.blocks.chosen;
    const TokenInfo info = args.tokens[token];
    const int count = info.slot == kNoSlot ? 0 : args.blocks.complete(info.position);
    float* const out = args.out + int64_t{token} * chosen;
    for (auto& histogram : histograms) histogram[threadIdx.x] = histogram[kThreads + threadIdx.x] = 0;
    __syncthreads();
    await_inputs();
    if (count <= chosen) {
        for (int block = threadIdx.x; block < count; block += kThreads) out[block] = static_cast<float>(block);
        return;
    }

    const Scores scores(args.scores + int64_t{blockIdx.x} * args.score_stride, count);
    uint32_t least = 0;  // its digits so far
    int wanted = chosen;
#pragma unroll 1
    for (int digit = 0; digit < kDigits; ++digit) {
        const int shift = (kDigits - 1 - digit) * kDigitBits;
        const uint32_t bins = digit == 0 ? kBins : 1 << kDigitBits;
        int* const histogram = histograms[digit];
        least <<= kDigitBits;
        scores.for_each([&](int /*first*/, const uint32_t(&ranks)[4]) {
#pragma unroll
            for (const uint32_t rank : ranks)
                if (const uint32_t bin = (rank >> shift) - least; bin < bins) atomicAdd(&histogram[bin], 1);
        });
        __syncthreads();

        const int upper = kBins - 1 - 2 * threadIdx.x, in_upper = histogram[upper],
                  own = in_upper + histogram[upper - 1];
        const int through = sum_through_lane(own);
        if (lane() == 31) posted[0][warp()] = through;
        __syncthreads();
        if (const int left = wanted - (before_warp(posted[0]) + through - own); left > 0 && left <= own)
            found = left <= in_upper ? int2{upper, left} : int2{upper - 1, left - in_upper};
        __syncthreads();
        least += found.x;
        wanted = found.y;
    }

    // A block's place is the number of those before it that lie above the least, plus those that tie and are taken.
    int above = 0, ties = 0;
    scores.for_each([&](int /*first*/, const uint32_t(&ranks)[4]) {
#pragma unroll
        for (const uint32_t rank : ranks) above += rank > least, ties += rank == least;
    });
    above = __reduce_add_sync(kWholeWarp, above), ties = __reduce_add_sync(kWholeWarp, ties);
    if (lane() == 0) posted[0][warp()] = above, posted[1][warp()] = ties;
    __syncthreads();
    above = before_warp(posted[0]), ties = before_warp(posted[1]);
    scores.for_each([&](int first, const uint32_t(&ranks)[4]) {
        constexpr int kTie = 1 << 16;  // one scan counts both
        int own = 0;
#pragma unroll
        for (const uint32_t rank : ranks) own += rank > least ? 1 : rank == least ? kTie : 0;
        if (!__any_sync(kWholeWarp, own != 0)) return;
        const int through = sum_through_lane(own), all = __shfl_sync(kWholeWarp, through, 31);
        int own_above = above + (through - own) % kTie, own_ties = ties + (through - own) / kTie;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (ranks[i] > least || (ranks[i] == least && own_ties < wanted))
                out[own_above + min(own_ties, wanted)] = static_cast<float>(first + i);
            own_above += ranks[i] > least, own_ties += ranks[i] == least;
        }
        above += all % kTie, ties += all / kTie;
    });
}

}  // namespace

void launch_select_blocks(const Stream& stream, const IndexerArgs& args) {
    launch<select_blocks>(stream, args.batch, kThreads, 0, args);
}

}  // namespace kerf::cuda
