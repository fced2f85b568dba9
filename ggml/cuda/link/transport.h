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

// What the graph of any one rank says about the messages of all. It does not depend on the route.
struct Traffic {
    Rank rank;
    int widest_sum = 0;
    std::vector<int> gathered;  // the widths of the gather, if there is one
    int message_tokens = 0;     // whose parts of a sum fit in one message: the larger half of the longest step

    // Nothing for a graph that exchanges no values.
    static std::optional<Traffic> of(const Graph& graph, const Capacity& capacity);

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
    void confirm() override { opened_peers_.clear(); }
    void reset() override;

    // False if every step is to be ordered by events, as sanitizers and profilers need.
    bool spins() const { return options_.spins; }

    // A rank computes in this stream, so that the probe has shown it to run beside those of its peers.
    cudaStream_t stream(int rank) const { return ends_[rank].stream.get(); }

    // WordLanes::watched.
    float* watched_place(int rank) const;

    // The rest is for a rank's own thread, with its card current.

    // Before a step whose kernels spin. It returns when all ranks are about to launch theirs.
    void start_together(int rank);

    // Waits for the rank's stream, and throws if a wait has given up.
    void finish(int rank);

    // The same for an event of that stream.
    void await(const OwnedEvent& event) const;

    // One of a rank's exchanges, of up to kGemvTokens rows if it spins.
    struct Call {
        int rank;
        Stream stream;
        bool spins;
    };
    void all_reduce(const Call& call, const float* x, const float* residual, int64_t count, float* out);
    void gather(const Call& call, const float* x, int rows, float* out);

    // The two ends of an all-reduce of up to `message_tokens` rows by the copy engines, between which the stream is
    // free for other work. Two may be under way at a time, and end in the order in which they began.
    struct Pending {
        int slot, count;
    };
    Pending begin_all_reduce(const Call& call, const float* x, int count);
    void end_all_reduce(const Call& call, const Pending& pending, const float* residual, float* out);

private:
    // A long message is copied in pieces, so that the bus carries one out while it carries the one before in.
    static constexpr int kPieces = 4;

    // A rank's resources. Messages take two slots in turn.
    struct End {
        int device = 0;
        double throttle = 0;
        OwnedStream stream, sender, receiver;
        OwnedEvent staged;
        std::array<std::array<OwnedEvent, kPieces>, 2> sent;
        std::array<OwnedEvent, 2> arrived;
        DeviceMemory memory;
        PinnedMemory pinned;
        uint64_t messages = 0;
        bool awaits_peer = false;  // its stream may hold a wait for another rank's event
    };

    // Where things lie in a rank's memory and in its pinned memory.
    struct Map;
    friend Traffic;

    int ranks() const { return static_cast<int>(ends_.size()); }
    uint32_t* interrupted() const;
    uint64_t* words(int sender, int receiver) const;
    uint8_t* message(int sender, int holder, int slot) const;  // on the holder's card
    uint8_t* outbox(int sender, int slot) const;               // where receivers copy it from
    WordLanes word_lanes(int rank) const;
    GatherLanes gather_lanes() const;

    void open_peers();
    void close_peers() noexcept;
    void clear();
    void drain(const std::function<cudaError_t()>& query) const;
    void drain_all() const;

    // The slot of a rank's next message, which its stream may then fill.
    int claim_slot(int rank);

    // Starts to move bytes[r] of each rank r's message to the ranks below `receivers`.
    using Sizes = std::array<uint64_t, kMaxRanks>;
    void post(int rank, int slot, const Sizes& bytes, int receivers);

    const Options options_;
    const std::vector<int> gathered_;
    std::vector<Map> maps_;  // by rank
    std::vector<End> ends_;
    std::vector<std::pair<int, int>> opened_peers_;  // the cards' access that is to be withdrawn if the probe fails
    int blocks_, spin_seconds_;
    HostTransport threads_;  // where the ranks' threads meet
};

}  // namespace kerf::cuda
