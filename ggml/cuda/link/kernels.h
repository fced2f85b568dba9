// The arguments and launchers of the kernels that a split model needs.
#pragma once

#include "ggml/cuda/link/wire.h"
#include "ggml/cuda/moe/kernels.h"
#include "ggml/multi/link.h"
#include "ggml/multi/mailbox.h"

namespace kerf::cuda {

// A kernel that waits for another card gives up once `*interrupted`, in pinned memory, is not 0. After `seconds` it
// stores kTimedOut there itself, which ends every other wait of the step.
struct WaitLimit {
    uint32_t* interrupted;
    int seconds;
};
constexpr uint32_t kInterrupted = 1, kTimedOut = 2;

// ---- Exchanges in which kernels wait for each other (exchange.cu)

constexpr int kMaxExchangeBlocks = 32;

// What a block has done so far. A replayed graph goes on from there.
struct ExchangeProgress {
    uint32_t rounds;
    int words[2];  // that the last round in each buffer sent
};

// One rank's ends of an all-reduce, in which values travel as Words.
struct WordLanes {
    int ranks, blocks;
    int capacity;                     // words in each of a lane's two buffers, which rounds take in turn
    uint64_t* to[kMaxRanks];          // null where there is nothing to write
    const uint64_t* from[kMaxRanks];  // by sender; null for the rank itself
    ExchangeProgress* progress;       // [blocks]
    WaitLimit limit;

    // A place for x that holds kUnwritten between exchanges. Values that are left there are sent as they appear, while
    // the kernel that writes them is still ending. watched_parts.h says which may be.
    float* watched;
};

constexpr uint32_t kUnwritten = 0xffffffff;  // a NaN that no arithmetic gives

// out = the x of all ranks in order, plus `residual`. Either may be null, and `out` may be x.
void launch_all_reduce(const Stream& stream, const WordLanes& lanes, const float* x, const float* residual, int count,
                       float* out);

// It has a cache line to itself. Blocks that poll one line of host memory hold up each other, and all else on the card.
struct alignas(128) Flag {
    uint32_t raised;
};

// Where the ranks after the first leave their columns, in pinned memory. It serves one gather in a step.
struct GatherLanes {
    int ranks, blocks;
    int widths[kMaxRanks], width;
    float* columns[kMaxRanks];  // [rows, widths[rank]]
    Flag* ready[kMaxRanks];     // [blocks], 0 before the step
    WaitLimit limit;
};

void launch_send_columns(const Stream& stream, const GatherLanes& lanes, int rank, const float* x, int rows);
void launch_gather_columns(const Stream& stream, const GatherLanes& lanes, const float* x, int rows, float* out);

// ---- Around an exchange by the copy engines (exchange.cu)

// A null x counts as zeros.
void launch_pack_part(const Stream& stream, const float* x, int count, Packet* out);

struct Parts {
    int ranks;
    const Packet* of[kMaxRanks];
};

// Adds as launch_all_reduce does.
void launch_add_parts(const Stream& stream, const Parts& parts, const float* residual, int count, float* out);

// Holds the stream up, for Device::link_throttle.
void launch_pause(const Stream& stream, double seconds);

// `piece` is elements [first, first + count) of a matrix of `width` columns. They go to `out`, in rows of `stride`.
void launch_place_columns(const Stream& stream, const float* piece, int64_t first, int count, int width, int stride,
                          float* out);

// ---- The mailbox (mail.cu)

// Fills in the normalized input, the ids and the weights, and then stores `number` in `asked`. A norm spans the row.
void launch_ask(const Stream& stream, const Mailbox::Fields& mail, uint32_t number, const Input& input,
                const RouteArgs& route, int tokens);

// out = the answer's `count` floats plus `residual`, which may be null or `out`. The stream has waited for the answer.
void launch_take_answer(const Stream& stream, const Mailbox::Fields& mail, const float* residual, int count,
                        float* out);

}  // namespace kerf::cuda
