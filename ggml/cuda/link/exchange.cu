// The kernels of op::AllReduce and op::Gather.
#include <algorithm>

#include "ggml/cuda/link/waiting.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256, kWordValues = Word::Values::kValues;

// The values from `first` on, with zeros for those past `count`, and for a null x.
template <int Count>
__device__ __forceinline__ void load_values(const float* x, int first, int count, float (&values)[Count]) {
    static_assert(Count % 4 == 0);
    if (x && first + Count <= count) {
#pragma unroll
        for (int i = 0; i < Count; i += 4) {
            const float4 four = *reinterpret_cast<const float4*>(x + first + i);
            values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = load_if(x && first + i < count, x + first + i);
}

template <int Count>
__device__ __forceinline__ void store_values(const float (&values)[Count], int first, int count, float* out) {
    if constexpr (Count % 4 == 0) {
        if (first + Count <= count) {
#pragma unroll
            for (int i = 0; i < Count; i += 4)
                *reinterpret_cast<float4*>(out + first + i) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
            return;
        }
    }
#pragma unroll
    for (int i = 0; i < Count; ++i)
        if (first + i < count) out[first + i] = values[i];
}

template <class Values>
__device__ __forceinline__ Values rounded(const float* x, int index, int count) {
    float values[Values::kValues];
    load_values(x, index * Values::kValues, count, values);
    return Values::of(values);
}

// Group `index` of out = the sum over ranks of part_of(rank), plus the residual.
template <class Values, class PartOf>
__device__ __forceinline__ void add_in_order(int ranks, PartOf part_of, const float (&residual)[Values::kValues],
                                             int index, int count, float* out) {
    constexpr int kValues = Values::kValues;
    float sums[kValues] = {};
#pragma unroll
    for (int rank = 0; rank < kMaxRanks; ++rank) {
        if (rank == ranks) break;
        const Values part = part_of(rank);
#pragma unroll
        for (int i = 0; i < kValues; ++i) sums[i] += part[i];
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[i] += residual[i];
    store_values(sums, index * kValues, count, out);
}

// Counts this exchange, and gives the words that its buffer last held. The last exchange did so before it released the
// next kernel, so this need not wait for the input.
__device__ __forceinline__ void begin_round(ExchangeProgress& progress, int words, uint32_t& round, int& last_words) {
    round = __ldcg(&progress.rounds) + 1;
    const int in_buffers[2] = {__ldcg(&progress.words[0]), __ldcg(&progress.words[1])};
    last_words = round % 2 ? in_buffers[1] : in_buffers[0];
    __syncthreads();
    if (threadIdx.x == 0) {
        progress.rounds = round;
        progress.words[round % 2] = words;
        if (kMayStartEarly) __threadfence();
    }
    __syncthreads();
}

// The values of word `index`, past every cache.
__device__ __forceinline__ void load_word(const float* x, int index, int count, float (&values)[kWordValues]) {
#pragma unroll
    for (int i = 0; i < kWordValues; ++i)
        values[i] = x && index * kWordValues + i < count ? load_fresh(x + index * kWordValues + i) : 0;
}

// The same for the input, once none of them is kUnwritten, or else the kernel that writes them has ended.
__device__ __forceinline__ void await_word(const float* x, int index, int count, float (&values)[kWordValues]) {
    constexpr int kMostPolls = 256;
#pragma unroll 1
    for (int polls = 0;; ++polls) {
        if (polls == kMostPolls) await_inputs();
        load_word(x, index, count, values);
        bool written = true;
#pragma unroll
        for (const float value : values) written &= __float_as_uint(value) != kUnwritten;
        if (written || polls == kMostPolls) return;
    }
}

// A word always belongs to the same block. That block comes back to a buffer two rounds later, when it has every
// peer's words of the round between; and a peer sends those only after it has read the buffer. What is left of a longer
// message is emptied, so no word is older than that, and a short tag is enough.
__global__ void __launch_bounds__(kThreads)
    all_reduce(const __grid_constant__ WordLanes lanes, const float* x, const float* residual, int count, float* out) {
    const int words = blocks_for(count, kWordValues), first = blockIdx.x * kThreads + threadIdx.x,
              stride = lanes.blocks * kThreads;
    uint32_t round;
    int last_words;
    begin_round(lanes.progress[blockIdx.x], words, round, last_words);
    const uint32_t tag = Word::tag_of_round(round);
    const int buffer = round % 2 * lanes.capacity, written = max(words, last_words);
    const bool watches = x && x == lanes.watched;
    if (!watches) await_inputs();
    float values[kWordValues];
#pragma unroll 1
    for (int i = first; i < written; i += stride) {
        await_word(x, i, count, values);
        const uint64_t word = i < words ? Word::of(Word::Values::of(values), tag) : Word::kEmpty;
#pragma unroll
        for (uint64_t* to : lanes.to)
            if (to) store_through(to + buffer + i, word);
    }
    Patience patience(lanes.limit);
    for (int i = first; i < words; i += stride) {
        float last[kWordValues];
        load_word(residual, i, count, last);                           // it is older than a watched x
        if (first + stride < written) load_word(x, i, count, values);  // or they are still this word's
        const uint64_t own = Word::of(Word::Values::of(values), tag);
        uint64_t parts[kMaxRanks];
        bool complete;
        do {
#pragma unroll
            for (int rank = 0; rank < kMaxRanks; ++rank)
                parts[rank] = lanes.from[rank] ? load_fresh(lanes.from[rank] + buffer + i) : Word::of({}, tag);
            complete = true;
#pragma unroll
            for (const uint64_t part : parts) complete &= Word::tag(part) == tag;
        } while (!complete && patience.lasts());
        await_inputs();  // `out` may lie where the last kernel's input does
        if (i + stride >= words) release_next_kernel();
        add_in_order<Word::Values>(
            lanes.ranks, [&](int rank) { return Word::values(lanes.from[rank] ? parts[rank] : own); }, last, i, count,
            out);
#pragma unroll
        for (int at = i * kWordValues; at < (i + 1) * kWordValues; ++at)
            store_if(watches && at < count, lanes.watched + at, __uint_as_float(kUnwritten));
    }
}

// Logits are too many to send each with a number, so a block sends its share and then a flag.
__global__ void __launch_bounds__(kThreads) send_columns(const float* x, int count, float* columns, Flag* ready) {
    begin_kernel();
    for_each_quad(x, count, [&](int i, const float4& quad) { *reinterpret_cast<float4*>(columns + i) = quad; });
    raise_flag(&ready[blockIdx.x].raised, 1);
}

__global__ void __launch_bounds__(kThreads)
    gather_columns(const __grid_constant__ GatherLanes lanes, const float* x, int rows, float* out) {
    await_inputs();
    for (int rank = 0; rank < lanes.ranks; out += lanes.widths[rank++]) {
        if (rank > 0) await_flag(&lanes.ready[rank][blockIdx.x].raised, 1, lanes.limit);
        if (rank == lanes.ranks - 1) release_next_kernel();
        const int width = lanes.widths[rank];
        for_each_float(rank > 0 ? lanes.columns[rank] : x, rows * width,
                       [&](int i, float value) { out[i / width * lanes.width + i % width] = value; });
    }
}

__global__ void __launch_bounds__(kThreads) pack_part(const float* x, int count, Packet* out) {
    begin_kernel();
    const int i = blockIdx.x * kThreads + threadIdx.x;
    if (i * Packet::Values::kValues < count) out[i] = Packet::of(rounded<Packet::Values>(x, i, count));
}

__global__ void __launch_bounds__(kThreads)
    add_parts(const __grid_constant__ Parts parts, const float* residual, int count, float* out) {
    begin_kernel();
    const int i = blockIdx.x * kThreads + threadIdx.x;
    const auto part_of = [&](int rank) { return Packet(parts.of[rank][i]).values(); };
    if (i * Packet::Values::kValues >= count) return;
    float last[Packet::Values::kValues];
    load_values(residual, i * Packet::Values::kValues, count, last);
    add_in_order<Packet::Values>(parts.ranks, part_of, last, i, count, out);
}

__global__ void hold_stream(int64_t duration) {
    await_inputs();
    for (const int64_t end = nanoseconds() + duration; nanoseconds() < end;) {
    }
}

__global__ void __launch_bounds__(kThreads)
    place_columns(const float* piece, int64_t first, int count, int width, int stride, float* out) {
    begin_kernel();
    const int i = blockIdx.x * kThreads + threadIdx.x;
    if (i < count) out[(first + i) / width * stride + (first + i) % width] = piece[i];
}

}  // namespace

void launch_all_reduce(const Stream& stream, const WordLanes& lanes, const float* x, const float* residual, int count,
                       float* out) {
    const int blocks = std::min(blocks_for(count, kThreads * Word::Values::kValues), lanes.blocks);
    launch<all_reduce>(stream, blocks, kThreads, 0, lanes, x, residual, count, out);
}

void launch_send_columns(const Stream& stream, const GatherLanes& lanes, int rank, const float* x, int rows) {
    launch<send_columns>(stream, lanes.blocks, kThreads, 0, x, rows * lanes.widths[rank], lanes.columns[rank],
                         lanes.ready[rank]);
}

void launch_gather_columns(const Stream& stream, const GatherLanes& lanes, const float* x, int rows, float* out) {
    launch<gather_columns>(stream, lanes.blocks, kThreads, 0, lanes, x, rows, out);
}

void launch_pack_part(const Stream& stream, const float* x, int count, Packet* out) {
    launch<pack_part>(stream, blocks_for(count, kThreads * Packet::Values::kValues), kThreads, 0, x, count, out);
}

void launch_pause(const Stream& stream, double seconds) {
    if (seconds > 0) launch<hold_stream>(stream, 1, 1, 0, static_cast<int64_t>(1e9 * seconds));
}

void launch_add_parts(const Stream& stream, const Parts& parts, const float* residual, int count, float* out) {
    launch<add_parts>(stream, blocks_for(count, kThreads * Packet::Values::kValues), kThreads, 0, parts, residual,
                      count, out);
}

void launch_place_columns(const Stream& stream, const float* piece, int64_t first, int count, int width, int stride,
                          float* out) {
    launch<place_columns>(stream, blocks_for(count, kThreads), kThreads, 0, piece, first, count, width, stride, out);
}

}  // namespace kerf::cuda
