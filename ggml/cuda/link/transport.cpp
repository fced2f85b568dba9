#include "ggml/cuda/link/transport.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/setting.h"
#include "base/waiting.h"
#include "ggml/exec/memory_plan.h"

namespace kerf::cuda {
namespace {

constexpr int64_t kPieceFloats = 1 << 19;
constexpr uint64_t kPieceBytes = kPieceFloats * sizeof(float);

// The probe's small messages travel as words, however narrow the model.
constexpr int kFewestWords = 2048;

// What a stream still gets to run out in, once its step has been interrupted.
constexpr std::chrono::seconds kDrainTime{5};

int floats_in_piece(int64_t count, int64_t first) {
    return static_cast<int>(std::clamp<int64_t>(count - first, 0, kPieceFloats));
}

bool claim_peer_access(const std::vector<Device>& devices) {
    for (const Device& from : devices) {
        for (const Device& to : devices) {
            int possible = from.index == to.index;
            if (!possible) check(cudaDeviceCanAccessPeer(&possible, from.index, to.index), "looking for its peers");
            if (!possible) return false;
        }
    }
    return true;
}

// Spinning blocks leave at least half of a card's multiprocessors to the other ranks on it.
int spinning_blocks(const std::vector<Device>& devices) {
    int blocks = kMaxExchangeBlocks;
    for (const Device& device : devices) {
        const auto sharing = static_cast<int>(std::ranges::count(devices, device.index, &Device::index));
        blocks = std::min(blocks, device.multiprocessors / (2 * sharing));
    }
    return std::max(blocks, 1);
}

void record(const OwnedEvent& event, const OwnedStream& stream) {
    check(cudaEventRecord(event.get(), stream.get()), "ordering an exchange");
}

void await(const OwnedEvent& event, const OwnedStream& stream) {
    check(cudaStreamWaitEvent(stream.get(), event.get(), 0), "ordering an exchange");
}

void copy(float* to, const float* from, int count, const OwnedStream& stream) {
    if (count > 0)
        check(cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault, stream.get()), "exchanging values");
}

}  // namespace

// It has room for both routes, because the plan is made before the probe has chosen one.
struct CardTransport::Map {
    int capacity;                            // of a buffer of words
    uint64_t rounds, words_in, pieces_in;    // on the card; a lane for each sender
    uint64_t interrupted, ready, words_out;  // pinned; all use the first rank's `interrupted`
    uint64_t pieces_out, columns;            // pinned
    Layout memory, pinned;

    Map(const Traffic& traffic, int rank) : capacity(std::max(kGemvTokens * traffic.widest_sum, kFewestWords)) {
        const uint64_t ranks = traffic.rank.link->ranks(), lane = 2 * sizeof(uint64_t) * capacity;
        const uint64_t width = rank > 0 && !traffic.gathered.empty() ? traffic.gathered[rank] : 0;
        rounds = memory.add(kMaxExchangeBlocks * sizeof(uint32_t));
        words_in = memory.add(ranks * lane);
        pieces_in = memory.add(ranks * 2 * kPieceBytes);
        interrupted = pinned.add(sizeof(uint32_t));
        ready = pinned.add(kMaxExchangeBlocks * sizeof(uint32_t));
        words_out = pinned.add(lane);
        pieces_out = pinned.add(2 * kPieceBytes);
        columns = pinned.add(kGemvTokens * width * sizeof(float));
    }
};

std::optional<Traffic> Traffic::of(const Graph& graph) {
    Traffic traffic;
    for (const Op& op : graph.ops) {
        if (const auto* sum = std::get_if<op::AllReduce>(&op)) {
            traffic.rank = sum->rank;
            traffic.widest_sum = std::max(traffic.widest_sum, graph.values[sum->out].width);
        } else if (const auto* gather = std::get_if<op::Gather>(&op)) {
            KERF_ASSERT(traffic.gathered.empty());
            traffic.rank = gather->rank;
            traffic.gathered = gather->widths;
        }
    }
    return traffic.rank ? std::optional(traffic) : std::nullopt;
}

Footprint Traffic::footprint() const {
    const CardTransport::Map map(*this, rank.index);
    return {.scratch = map.memory.size(), .host = map.pinned.size()};
}

CardTransport& CardTransport::of(const Traffic& traffic) {
    const std::string wish = environment("KERF_CUDA_LINK").value_or("");
    const bool staged = wish == "host" || wish == "host,events", spins = wish != "events" && wish != "host,events";
    if (!wish.empty() && !staged && spins)
        throw Error(Status::invalid_argument, "KERF_CUDA_LINK is {}; it takes host, events or host,events", wish);
    Link& link = *traffic.rank.link;
    std::vector<Link::Route> routes;
    const auto offer = [&](const char* name, Options options) {
        routes.push_back(
            {name, kPieceFloats, [&traffic, options] { return std::make_unique<CardTransport>(traffic, options); }});
    };
    if (!staged && claim_peer_access(link.devices())) offer("peer to peer", {true, spins});
    offer("through host memory", {false, spins});
    auto* transport = dynamic_cast<CardTransport*>(&link.connect(routes));
    KERF_ASSERT(transport != nullptr);
    return *transport;
}

CardTransport::CardTransport(const Traffic& traffic, const Options& options)
    : options_(options),
      gathered_(traffic.gathered),
      blocks_(spinning_blocks(traffic.rank.link->devices())),
      threads_(traffic.rank.link->ranks()) {
    // A card deals its few hardware queues to streams in turn, and two ranks in one queue would wait for each other.
    for (const Device& device : traffic.rank.link->devices()) {
        const DeviceScope scope(device.index);
        maps_.emplace_back(traffic, ranks());
        ends_.push_back({device.index, create_stream()});
    }
    if (options.peer_to_peer) enable_peer_access();
    for (int rank = 0; rank < ranks(); ++rank) {
        End& end = ends_[rank];
        const DeviceScope scope(end.device);
        end.sender = create_stream();
        end.computed = create_event();
        end.sent = {create_event(), create_event()};
        end.consumed = {create_event(), create_event()};
        end.memory = allocate(maps_[rank].memory.size(), "exchanges with other cards");
        end.pinned = allocate_pinned(maps_[rank].pinned.size());
    }
    // A kernel's first launch loads it, which must not happen while a peer spins. So each rank first sums by itself.
    for (int rank = 0; rank < ranks(); ++rank) {
        const DeviceScope scope(ends_[rank].device);
        const WordLanes alone{.ranks = 1, .blocks = 1, .rounds = word_lanes(rank).rounds};
        check(cudaMemsetAsync(alone.rounds, 0, sizeof(uint32_t), stream(rank)), "preparing an exchange");
        launch_all_reduce({stream(rank), ends_[rank].device}, alone, nullptr, nullptr, 1, inbox(rank, rank, 0));
        check(cudaGetLastError(), "launching a kernel");
    }
    clear();
}

CardTransport::~CardTransport() {
    for (const End& end : ends_)
        for (const OwnedStream* each : {&end.stream, &end.sender}) cudaStreamSynchronize(each->get());
}

// Access is granted in one direction at a time. It is never withdrawn, since another model may be using it.
void CardTransport::enable_peer_access() const {
    for (const End& from : ends_) {
        const DeviceScope scope(from.device);
        for (const End& to : ends_) {
            if (to.device == from.device) continue;
            const cudaError_t result = cudaDeviceEnablePeerAccess(to.device, 0);
            if (result != cudaErrorPeerAccessAlreadyEnabled) check(result, "opening access to a peer");
            cudaGetLastError();
        }
    }
}

uint32_t* CardTransport::interrupted() const {
    return reinterpret_cast<uint32_t*>(ends_[0].pinned.get() + maps_[0].interrupted);
}

// Between peers a sender writes into each receiver's memory. Through the host it writes once, for all to read.
uint64_t* CardTransport::words(int sender, int receiver) const {
    if (!options_.peer_to_peer)
        return reinterpret_cast<uint64_t*>(ends_[sender].pinned.get() + maps_[sender].words_out);
    const Map& map = maps_[receiver];
    return reinterpret_cast<uint64_t*>(ends_[receiver].memory.get() + map.words_in) + sender * 2 * map.capacity;
}

float* CardTransport::inbox(int sender, int receiver, int slot) const {
    return reinterpret_cast<float*>(ends_[receiver].memory.get() + maps_[receiver].pieces_in) +
           (2 * sender + slot) * kPieceFloats;
}

float* CardTransport::outbox(int sender, int slot) const {
    return reinterpret_cast<float*>(ends_[sender].pinned.get() + maps_[sender].pieces_out) + slot * kPieceFloats;
}

WordLanes CardTransport::word_lanes(int rank) const {
    WordLanes lanes{ranks(), blocks_, maps_[rank].capacity};
    for (int peer = 0; peer < ranks(); ++peer) {
        if (peer == rank) continue;
        lanes.to[options_.peer_to_peer ? peer : 0] = words(rank, peer);
        lanes.from[peer] = words(peer, rank);
    }
    lanes.rounds = reinterpret_cast<uint32_t*>(ends_[rank].memory.get() + maps_[rank].rounds);
    lanes.interrupted = interrupted();
    return lanes;
}

GatherLanes CardTransport::gather_lanes() const {
    GatherLanes lanes{ranks(), blocks_};
    for (int rank = 0; rank < ranks(); ++rank) {
        lanes.width += lanes.widths[rank] = gathered_.at(rank);
        lanes.columns[rank] = reinterpret_cast<float*>(ends_[rank].pinned.get() + maps_[rank].columns);
        lanes.ready[rank] = reinterpret_cast<uint32_t*>(ends_[rank].pinned.get() + maps_[rank].ready);
    }
    lanes.interrupted = interrupted();
    return lanes;
}

void CardTransport::sum(int rank, std::span<const float> part, std::span<float> total) {
    KERF_ASSERT(part.size() == total.size() && std::ssize(part) <= kPieceFloats);
    const DeviceScope scope(ends_[rank].device);
    float* const values = inbox(rank, rank, 0);  // no rank sends to itself
    const Call call{rank, {stream(rank), ends_[rank].device}, spins() && std::ssize(part) <= maps_[rank].capacity};
    copy_now(values, part.data(), part.size_bytes(), stream(rank));
    start_together(rank);
    all_reduce(call, values, nullptr, std::ssize(part), values);
    check(cudaGetLastError(), "launching a kernel");
    finish(rank);
    copy_now(total.data(), values, total.size_bytes(), stream(rank));
}

void CardTransport::interrupt() noexcept {
    if (std::atomic_ref flag(*interrupted()); flag == 0) flag = kInterrupted;
    threads_.interrupt();
}

void CardTransport::reset() {
    try {
        clear();
    } catch (const Error&) {
        return;  // a card is lost: the step's own error says so, and every later step will
    }
}

// The flag that ends the waits is cleared last, when nothing is left to wait.
void CardTransport::clear() {
    for (const End& end : ends_) {
        const DeviceScope scope(end.device);
        for (const OwnedStream* each : {&end.stream, &end.sender}) drain(each->get());
    }
    for (int rank = 0; rank < ranks(); ++rank) {
        End& end = ends_[rank];
        const Map& map = maps_[rank];
        const DeviceScope scope(end.device);
        check(cudaMemsetAsync(end.memory.get(), 0, map.pieces_in, stream(rank)), "preparing an exchange");
        check(cudaStreamSynchronize(stream(rank)), "preparing an exchange");
        std::memset(end.pinned.get() + map.ready, 0, map.pieces_out - map.ready);
        end.pieces = 0;
        end.awaits_peer = false;
    }
    threads_.reset();
    std::atomic_ref(*interrupted()).store(0);
}

// Like cudaStreamSynchronize, but for a stream that may be waiting for an event of a card that has died.
void CardTransport::drain(cudaStream_t stream) const {
    cudaError_t state = cudaErrorNotReady;
    const auto done = [&] { return (state = cudaStreamQuery(stream)) != cudaErrorNotReady; };
    poll_until([&] { return done() || std::atomic_ref(*interrupted()) != 0; }, HostTransport::kPatience);
    const bool drained = poll_until(done, kDrainTime);
    cudaGetLastError();
    if (!drained) throw Error(Status::device, "one of the split's cards has stopped answering");
    check(state, "computing");
}

void CardTransport::start_together(int rank) {
    std::memset(ends_[rank].pinned.get() + maps_[rank].ready, 0, kMaxExchangeBlocks * sizeof(uint32_t));
    threads_.meet(rank);
}

void CardTransport::finish(int rank) {
    if (ends_[rank].awaits_peer) drain(stream(rank));
    check(cudaStreamSynchronize(stream(rank)), "computing");
    ends_[rank].awaits_peer = false;
    const uint32_t cause = std::atomic_ref(*interrupted());
    if (cause == kTimedOut)
        throw Error(Status::device, "one of the split's cards has not answered for {} s; try {}", kSpinSeconds,
                    setting(Setting::split_mode, "layer"));
    if (cause != 0) throw Error(Status::device, "another of the split's devices has failed");
}

void CardTransport::all_reduce(const Call& call, const float* x, const float* residual, int64_t count, float* out) {
    if (call.spins) {
        KERF_ASSERT(count <= maps_[call.rank].capacity);
        return launch_all_reduce(call.stream, word_lanes(call.rank), x, residual, static_cast<int>(count), out);
    }
    if (!x) check(cudaMemsetAsync(out, 0, count * sizeof(float), stream(call.rank)), "exchanging values");
    Counts counts{};
    std::fill_n(counts.begin(), ranks(), count);
    relay(call.rank, x ? x : out, counts, ranks(), [&](int64_t first, const Parts& pieces) {
        launch_add_parts(call.stream, pieces, residual ? residual + first : nullptr, floats_in_piece(count, first),
                         out + first);
    });
}

void CardTransport::gather(const Call& call, const float* x, int rows, float* out) {
    const GatherLanes lanes = gather_lanes();
    if (call.spins) {
        KERF_ASSERT(rows <= kGemvTokens);
        return call.rank == 0 ? launch_gather_columns(call.stream, lanes, x, rows, out)
                              : launch_send_columns(call.stream, lanes, call.rank, x, rows);
    }
    Counts counts{};
    for (int rank = 0; rank < ranks(); ++rank) counts[rank] = int64_t{rows} * lanes.widths[rank];
    relay(call.rank, x, counts, 1, [&](int64_t first, const Parts& pieces) {
        for (int rank = 0, column = 0; rank < ranks(); column += lanes.widths[rank++])
            launch_place_columns(call.stream, pieces.of[rank], first, floats_in_piece(counts[rank], first),
                                 lanes.widths[rank], lanes.width, out + column);
    });
}

// A stream waits for what an event held when the wait was queued. The threads meet once for each piece, so a rank finds
// its peers' `sent` recorded for this piece, and their `consumed` for the last one in this slot. Sending has a stream
// of its own, so that the bus carries one piece out while it carries the one before in.
void CardTransport::relay(int rank, const float* x, const Counts& counts, int receivers,
                          const std::function<void(int64_t, const Parts&)>& use) {
    End& own = ends_[rank];
    own.awaits_peer = true;
    record(own.computed, own.stream);
    await(own.computed, own.sender);
    const int64_t longest = std::ranges::max(counts);
    for (int64_t first = 0; first < longest; first += kPieceFloats) {
        const int slot = static_cast<int>(own.pieces++ % 2), floats = floats_in_piece(counts[rank], first);
        const float* const piece = x + std::min(first, counts[rank]);
        for (const End& end : ends_) await(end.consumed[slot], own.sender);
        if (options_.peer_to_peer) {
            for (int peer = 0; peer < receivers; ++peer)
                if (peer != rank) copy(inbox(rank, peer, slot), piece, floats, own.sender);
        } else if (rank > 0 || receivers > 1) {
            copy(outbox(rank, slot), piece, floats, own.sender);
        }
        record(own.sent[slot], own.sender);
        threads_.meet(rank);

        // A rank waits for its own copy too, before anything overwrites x.
        for (const End& end : ends_) await(end.sent[slot], own.stream);
        if (rank >= receivers) continue;
        Parts pieces{ranks()};
        for (int peer = 0; peer < ranks(); ++peer) {
            pieces.of[peer] = peer == rank ? piece : inbox(peer, rank, slot);
            if (peer != rank && !options_.peer_to_peer)
                copy(inbox(peer, rank, slot), outbox(peer, slot), floats_in_piece(counts[peer], first), own.stream);
        }
        use(first, pieces);
        record(own.consumed[slot], own.stream);
    }
}

}  // namespace kerf::cuda
