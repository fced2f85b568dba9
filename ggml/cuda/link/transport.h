// How the cards of a tensor split reach each other.
//
// In a captured decode step the kernels exchange values themselves, and spin until their peers' have come. In every
// other step the copy engines move them, ordered by events, and nothing spins: such a step may load a kernel or call
// cuBLAS for the first time, either of which can wait for the whole card to fall idle.
#pragma once

#include <array>
#include <optional>

#include "ggml/cuda/device/api.h"
#include "ggml/cuda/link/kernels.h"
#include "ggml/exec/program.h"
#include "ggml/multi/host_transport.h"

namespace kerf::cuda {

// What the graph of any one rank says about the messages of all. It depends on neither the capacity nor the route.
struct Traffic {
    Rank rank;
    int widest_sum = 0;
    std::vector<int> gathered;  // the widths of the gather, if there is one

    // Nothing for a graph that exchanges no values.
    static std::optional<Traffic> of(const Graph& graph);

    // What the transport allocates for this rank.
    Footprint footprint() const;
};

class CardTransport final : public Transport {
public:
    // The link's transport, which is connected first if need be.
    static CardTransport& of(const Traffic& traffic);

    struct Options {
        bool peer_to_peer, spins;
    };
    CardTransport(const Traffic& traffic, const Options& options);
    ~CardTransport() override;

    void sum(int rank, std::span<const float> part, std::span<float> total) override;
    void interrupt() noexcept override;
    void reset() override;

    // False if every step is to be ordered by events, as sanitizers and profilers need.
    bool spins() const { return options_.spins; }

    // A rank computes in this stream, so that the probe has shown it to run beside those of its peers.
    cudaStream_t stream(int rank) const { return ends_[rank].stream.get(); }

    // The rest is for a rank's own thread, with its card current.

    // Before a step whose kernels spin. It returns when all ranks are about to launch theirs.
    void start_together(int rank);

    // Waits for the rank's stream, and throws if a wait has given up.
    void finish(int rank);

    // One of a rank's exchanges, of up to kGemvTokens rows if it spins.
    struct Call {
        int rank;
        Stream stream;
        bool spins;
    };
    void all_reduce(const Call& call, const float* x, const float* residual, int64_t count, float* out);
    void gather(const Call& call, const float* x, int rows, float* out);

private:
    // A rank's resources. Copies take two slots in turn.
    struct End {
        int device = 0;
        OwnedStream stream, sender;
        OwnedEvent computed;
        std::array<OwnedEvent, 2> sent, consumed;  // by slot
        DeviceMemory memory;
        PinnedMemory pinned;
        uint64_t pieces = 0;       // that it has relayed
        bool awaits_peer = false;  // its stream may hold a wait for another rank's event
    };

    // Where things lie in a rank's memory and in its pinned memory.
    struct Map;
    friend Traffic;

    int ranks() const { return static_cast<int>(ends_.size()); }
    uint32_t* interrupted() const;
    uint64_t* words(int sender, int receiver) const;
    float* inbox(int sender, int receiver, int slot) const;
    float* outbox(int sender, int slot) const;
    WordLanes word_lanes(int rank) const;
    GatherLanes gather_lanes() const;

    void enable_peer_access() const;
    void clear();
    void drain(cudaStream_t stream) const;

    // Moves counts[r] floats of each rank r's x to the ranks below `receivers`, a piece at a time. On those it calls
    // `use` with the index of each piece's first float, and with where the card has every rank's piece.
    using Counts = std::array<int64_t, kMaxRanks>;
    void relay(int rank, const float* x, const Counts& counts, int receivers,
               const std::function<void(int64_t first, const Parts& pieces)>& use);

    const Options options_;
    const std::vector<int> gathered_;
    std::vector<Map> maps_;  // by rank
    std::vector<End> ends_;
    int blocks_;
    HostTransport threads_;  // where the ranks' threads meet
};

}  // namespace kerf::cuda
