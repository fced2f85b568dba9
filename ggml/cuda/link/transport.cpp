#include "ggml/cuda/link/transport.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/error.h"
#include "base/numeric.h"
#include "base/os/machine.h"
#include "base/setting.h"
#include "base/waiting.h"
#include "ggml/exec/memory_plan.h"
#include "ggml/graph/step_pieces.h"

namespace kerf::cuda {
namespace {

constexpr int kProbeFloats = 1 << 19;

// The probe's small messages travel as words, however narrow the model.
constexpr int kFewestSpunValues = 2048;

// A display's watchdog may end a kernel after two seconds, and the process then loses the card for good.
constexpr int kSpinSeconds = 30, kSpinSecondsUnderWatchdog = 1;

// What a stream still gets to run out in, once its step has been interrupted.
constexpr std::chrono::seconds kDrainTime{5};

uint64_t packed_bytes(int64_t values) { return ceil_div<int64_t>(values, Packet::Values::kValues) * sizeof(Packet); }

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

void order_after(const OwnedEvent& event, const OwnedStream& stream) {
    check(cudaStreamWaitEvent(stream.get(), event.get(), 0), "ordering an exchange");
}

void copy(void* to, const void* from, uint64_t bytes, const OwnedStream& stream) {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.get()), "exchanging values");
}

}  // namespace

// It has room for both routes, because the plan is made before the probe has chosen one.
struct CardTransport::Map {
    int spun_values, word_capacity;  // of a buffer of words
    int message_values;
    uint64_t message_bytes;
    uint64_t progress, words_in, watched, messages;  // on the card; a lane for each sender
    uint64_t interrupted, ready, words_out;          // pinned; all use the first rank's `interrupted`
    uint64_t messages_out, columns, probe;           // pinned
    Layout memory, pinned;

    Map(const Traffic& traffic, int rank)
        : spun_values(std::max(kGemvTokens * traffic.widest_sum, kFewestSpunValues)),
          word_capacity(ceil_div(spun_values, Word::Values::kValues)),
          message_values(std::max(round_up(traffic.message_tokens * traffic.widest_sum, 128), kProbeFloats)),
          message_bytes(packed_bytes(message_values)) {
        const uint64_t ranks = traffic.rank.link->ranks(), lane = 2 * sizeof(uint64_t) * word_capacity;
        const uint64_t width = rank > 0 && !traffic.gathered.empty() ? traffic.gathered[rank] : 0;
        progress = memory.add(kMaxExchangeBlocks * sizeof(ExchangeProgress));
        words_in = memory.add(ranks * lane);
        watched = memory.add(spun_values * sizeof(float));
        messages = memory.add(ranks * 2 * message_bytes);
        interrupted = pinned.add(sizeof(uint32_t));
        ready = pinned.add(kMaxExchangeBlocks * sizeof(Flag));
        words_out = pinned.add(lane);
        messages_out = pinned.add(2 * message_bytes);
        columns = pinned.add(kGemvTokens * width * sizeof(float));
        probe = pinned.add(kProbeFloats * sizeof(float));
    }
};

std::optional<Traffic> Traffic::of(const Graph& graph, const Capacity& capacity) {
    Traffic traffic{.message_tokens = capacity.tokens / 2 + kPieceMultiple};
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
            {name, kProbeFloats, [&traffic, options] { return std::make_unique<CardTransport>(traffic, options); }});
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
      spin_seconds_(std::ranges::any_of(traffic.rank.link->devices(), &Device::watchdog) ? kSpinSecondsUnderWatchdog
                                                                                         : kSpinSeconds),
      threads_(traffic.rank.link->ranks()) {
    // A card deals its few hardware queues to streams in turn, and two ranks in one queue would wait for each other.
    for (const Device& device : traffic.rank.link->devices()) {
        const DeviceScope scope(device.index);
        maps_.emplace_back(traffic, ranks());
        ends_.push_back({.device = device.index, .throttle = device.link_throttle, .stream = create_stream()});
    }
    for (int rank = 0; rank < ranks(); ++rank) {
        End& end = ends_[rank];
        const DeviceScope scope(end.device);
        end.sender = create_stream();
        end.receiver = create_stream();
        end.staged = create_event();
        for (auto& pieces : end.sent) std::ranges::generate(pieces, [] { return create_event(); });
        end.arrived = {create_event(), create_event()};
        end.memory = allocate(maps_[rank].memory.size(), "exchanges with other cards");
        end.pinned = allocate_pinned(maps_[rank].pinned.size());
    }
    // A kernel's first launch loads it, which must not happen while a peer spins. So each rank first sums by itself.
    for (int rank = 0; rank < ranks(); ++rank) {
        const DeviceScope scope(ends_[rank].device);
        const Stream own{.handle = stream(rank), .device = ends_[rank].device};
        const WordLanes alone{
            .ranks = 1, .blocks = 1, .progress = word_lanes(rank).progress, .watched = watched_place(rank)};
        check(cudaMemsetAsync(alone.progress, 0, sizeof(ExchangeProgress), own.handle), "preparing an exchange");
        launch_all_reduce(own, alone, nullptr, nullptr, 1, reinterpret_cast<float*>(message(rank, rank, 0)));
        launch_pause(own, ends_[rank].throttle);
        check(cudaGetLastError(), "launching a kernel");
    }
    clear();
    if (options.peer_to_peer) open_peers();
}

// Freeing memory waits for its card. So if a copy over a broken link never ends, the memory is left where it is.
CardTransport::~CardTransport() {
    interrupt();
    try {
        drain_all();
        close_peers();
    } catch (const Error&) {
        for (End& end : ends_) std::ignore = std::pair(end.memory.release(), end.pinned.release());
    }
}

// Access is granted in one direction at a time. Once it has worked it stays, since another model may come to use it.
void CardTransport::open_peers() {
    for (const End& from : ends_) {
        const DeviceScope scope(from.device);
        for (const End& to : ends_) {
            if (to.device == from.device) continue;
            const cudaError_t result = cudaDeviceEnablePeerAccess(to.device, 0);
            if (result == cudaSuccess) {
                opened_peers_.emplace_back(from.device, to.device);
            } else if (result != cudaErrorPeerAccessAlreadyEnabled) {
                close_peers();
                check(result, "opening access to a peer");
            }
            cudaGetLastError();
        }
    }
}

// Or the weights would be mapped over a link that does not work.
void CardTransport::close_peers() noexcept {
    for (const auto& [from, to] : opened_peers_) {
        const DeviceScope scope(from, std::nothrow);
        if (cudaDeviceDisablePeerAccess(to) != cudaSuccess) cudaGetLastError();
    }
    opened_peers_.clear();
}

uint32_t* CardTransport::interrupted() const {
    return reinterpret_cast<uint32_t*>(ends_[0].pinned.get() + maps_[0].interrupted);
}

// Between peers a sender writes into each receiver's memory. Through the host it writes once, for all to read.
uint64_t* CardTransport::words(int sender, int receiver) const {
    if (!options_.peer_to_peer)
        return reinterpret_cast<uint64_t*>(ends_[sender].pinned.get() + maps_[sender].words_out);
    const Map& map = maps_[receiver];
    return reinterpret_cast<uint64_t*>(ends_[receiver].memory.get() + map.words_in) + sender * 2 * map.word_capacity;
}

uint8_t* CardTransport::message(int sender, int holder, int slot) const {
    const Map& map = maps_[holder];
    return ends_[holder].memory.get() + map.messages + (2 * sender + slot) * map.message_bytes;
}

uint8_t* CardTransport::outbox(int sender, int slot) const {
    if (options_.peer_to_peer) return message(sender, sender, slot);
    return ends_[sender].pinned.get() + maps_[sender].messages_out + slot * maps_[sender].message_bytes;
}

WordLanes CardTransport::word_lanes(int rank) const {
    WordLanes lanes{.ranks = ranks(), .blocks = blocks_, .capacity = maps_[rank].word_capacity};
    for (int peer = 0; peer < ranks(); ++peer) {
        if (peer == rank) continue;
        lanes.to[options_.peer_to_peer ? peer : 0] = words(rank, peer);
        lanes.from[peer] = words(peer, rank);
    }
    lanes.progress = reinterpret_cast<ExchangeProgress*>(ends_[rank].memory.get() + maps_[rank].progress);
    lanes.limit = {interrupted(), spin_seconds_};
    lanes.watched = watched_place(rank);
    return lanes;
}

float* CardTransport::watched_place(int rank) const {
    return reinterpret_cast<float*>(ends_[rank].memory.get() + maps_[rank].watched);
}

GatherLanes CardTransport::gather_lanes() const {
    GatherLanes lanes{ranks(), blocks_};
    for (int rank = 0; rank < ranks(); ++rank) {
        lanes.width += lanes.widths[rank] = gathered_.at(rank);
        lanes.columns[rank] = reinterpret_cast<float*>(ends_[rank].pinned.get() + maps_[rank].columns);
        lanes.ready[rank] = reinterpret_cast<Flag*>(ends_[rank].pinned.get() + maps_[rank].ready);
    }
    lanes.limit = {interrupted(), spin_seconds_};
    return lanes;
}

void CardTransport::sum(int rank, std::span<const float> part, std::span<float> total) {
    KERF_ASSERT(part.size() == total.size() && std::ssize(part) <= kProbeFloats);
    const DeviceScope scope(ends_[rank].device);
    auto* const values = reinterpret_cast<float*>(ends_[rank].pinned.get() + maps_[rank].probe);
    const Call call{rank, {stream(rank), ends_[rank].device}, spins() && std::ssize(part) <= maps_[rank].spun_values};
    std::ranges::copy(part, values);
    start_together(rank);
    all_reduce(call, values, nullptr, std::ssize(part), values);
    check(cudaGetLastError(), "launching a kernel");
    finish(rank);
    std::copy_n(values, total.size(), total.begin());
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
    drain_all();
    for (int rank = 0; rank < ranks(); ++rank) {
        End& end = ends_[rank];
        const Map& map = maps_[rank];
        const DeviceScope scope(end.device);
        check(cudaMemsetAsync(end.memory.get(), 0, map.watched, stream(rank)), "preparing an exchange");
        check(cudaMemsetAsync(watched_place(rank), kUnwritten & 0xff, map.messages - map.watched, stream(rank)),
              "preparing an exchange");
        check(cudaStreamSynchronize(stream(rank)), "preparing an exchange");
        std::memset(end.pinned.get() + map.ready, 0, map.messages_out - map.ready);
        end.messages = 0;
        end.awaits_peer = false;
    }
    threads_.reset();
    std::atomic_ref(*interrupted()).store(0);
}

// Waits for a stream or an event, which may itself be waiting for a card that has died.
void CardTransport::drain(const std::function<cudaError_t()>& query) const {
    cudaError_t state = cudaErrorNotReady;
    const auto done = [&] { return (state = query()) != cudaErrorNotReady; };
    poll_until([&] { return done() || std::atomic_ref(*interrupted()) != 0; }, HostTransport::kPatience);
    const bool drained = poll_until(done, kDrainTime);
    cudaGetLastError();
    const char* const way_round = options_.peer_to_peer ? "; KERF_CUDA_LINK=host avoids peer-to-peer copies" : "";
    if (!drained) throw Error(Status::device, "one of the split's cards has stopped answering{}", way_round);
    if (state != cudaSuccess)
        throw Error(Status::device, "cuda:{} failed while computing: {}{}", current_device(), cudaGetErrorString(state),
                    way_round);
}

void CardTransport::drain_all() const {
    for (const End& end : ends_) {
        const DeviceScope scope(end.device);
        for (const OwnedStream* each : {&end.stream, &end.sender, &end.receiver})
            drain([&] { return cudaStreamQuery(each->get()); });
    }
}

void CardTransport::await(const OwnedEvent& event) const {
    drain([&] { return cudaEventQuery(event.get()); });
}

void CardTransport::start_together(int rank) {
    std::memset(ends_[rank].pinned.get() + maps_[rank].ready, 0, kMaxExchangeBlocks * sizeof(Flag));
    threads_.meet(rank);
}

void CardTransport::finish(int rank) {
    if (ends_[rank].awaits_peer) drain([&] { return cudaStreamQuery(stream(rank)); });
    check(cudaStreamSynchronize(stream(rank)), "computing");
    ends_[rank].awaits_peer = false;
    const uint32_t cause = std::atomic_ref(*interrupted());
    if (cause == kTimedOut)
        throw Error(Status::device, "one of the split's cards has not answered for {} s; try {}{}", spin_seconds_,
                    options_.peer_to_peer ? "KERF_CUDA_LINK=host or " : "", setting(Setting::split_mode, "layer"));
    if (cause != 0) throw Error(Status::device, "another of the split's devices has failed");
}

void CardTransport::all_reduce(const Call& call, const float* x, const float* residual, int64_t count, float* out) {
    const Map& map = maps_[call.rank];
    if (call.spins) {
        KERF_ASSERT(count <= map.spun_values);
        const double bytes = static_cast<double>((ranks() - 1) * count * sizeof(uint64_t)) / Word::Values::kValues;
        launch_pause(call.stream, bytes * ends_[call.rank].throttle);
        return launch_all_reduce(call.stream, word_lanes(call.rank), x, residual, static_cast<int>(count), out);
    }
    for (int64_t first = 0; first < count; first += map.message_values) {
        const auto values = static_cast<int>(std::min<int64_t>(count - first, map.message_values));
        const Pending pending = begin_all_reduce(call, x ? x + first : nullptr, values);
        end_all_reduce(call, pending, residual ? residual + first : nullptr, out + first);
    }
}

CardTransport::Pending CardTransport::begin_all_reduce(const Call& call, const float* x, int count) {
    KERF_ASSERT(count <= maps_[call.rank].message_values);
    const int slot = claim_slot(call.rank);
    launch_pack_part(call.stream, x, count, reinterpret_cast<Packet*>(message(call.rank, call.rank, slot)));
    Sizes bytes{};
    bytes.fill(packed_bytes(count));
    post(call.rank, slot, bytes, ranks());
    return {.slot = slot, .count = count};
}

void CardTransport::end_all_reduce(const Call& call, const Pending& pending, const float* residual, float* out) {
    const End& own = ends_[call.rank];
    order_after(own.arrived[pending.slot], own.stream);
    Parts parts{ranks()};
    for (int rank = 0; rank < ranks(); ++rank)
        parts.of[rank] = reinterpret_cast<const Packet*>(message(rank, call.rank, pending.slot));
    launch_add_parts(call.stream, parts, residual, pending.count, out);
}

// Logits travel unrounded.
void CardTransport::gather(const Call& call, const float* x, int rows, float* out) {
    const GatherLanes lanes = gather_lanes();
    if (call.spins) {
        KERF_ASSERT(rows <= kGemvTokens);
        return call.rank == 0 ? launch_gather_columns(call.stream, lanes, x, rows, out)
                              : launch_send_columns(call.stream, lanes, call.rank, x, rows);
    }
    const End& own = ends_[call.rank];
    const auto most = static_cast<int64_t>(maps_[call.rank].message_bytes / sizeof(float));
    for (int64_t first = 0; first < int64_t{rows} * std::ranges::max(gathered_); first += most) {
        const auto floats = [&](int rank) {
            return std::clamp<int64_t>(int64_t{rows} * gathered_[rank] - first, 0, most);
        };
        Sizes bytes{};
        for (int rank = 0; rank < ranks(); ++rank) bytes[rank] = floats(rank) * sizeof(float);
        const int slot = claim_slot(call.rank);
        if (bytes[call.rank]) copy(message(call.rank, call.rank, slot), x + first, bytes[call.rank], own.stream);
        post(call.rank, slot, bytes, 1);
        if (call.rank > 0) continue;
        order_after(own.arrived[slot], own.stream);
        for (int rank = 0, column = 0; rank < ranks(); column += gathered_[rank++])
            launch_place_columns(call.stream, reinterpret_cast<const float*>(message(rank, 0, slot)), first,
                                 static_cast<int>(floats(rank)), gathered_[rank], lanes.width, out + column);
    }
}

// A stream waits for what an event held when the wait was queued. The threads meet once for each message, so here a
// rank finds its peers' `arrived` recorded for the last message in this slot, and in `post` their `sent` for the new
// one.
int CardTransport::claim_slot(int rank) {
    End& own = ends_[rank];
    own.awaits_peer = true;
    const int slot = static_cast<int>(own.messages++ % 2);
    for (const End& end : ends_) order_after(end.arrived[slot], own.stream);
    return slot;
}

void CardTransport::post(int rank, int slot, const Sizes& bytes, int receivers) {
    constexpr uint64_t kLeastPieceBytes = 1 << 19;
    const End& own = ends_[rank];
    const uint64_t longest = std::ranges::max(bytes);
    const uint64_t piece_bytes = std::max(round_up(ceil_div<uint64_t>(longest, kPieces), kAlignment), kLeastPieceBytes);
    const uint64_t pieces = ceil_div(longest, piece_bytes);
    const auto copy_piece = [&](uint8_t* to, const uint8_t* from, int sender, uint64_t piece, const OwnedStream& by) {
        const uint64_t first = piece * piece_bytes;
        const uint64_t size = std::min(bytes[sender] - std::min(bytes[sender], first), piece_bytes);
        launch_pause({by.get(), own.device}, static_cast<double>(size) * own.throttle);
        copy(to + first, from + first, size, by);
    };

    // By now the stream has also used what last came into this slot.
    record(own.staged, own.stream);
    order_after(own.staged, own.sender);
    order_after(own.staged, own.receiver);
    const bool through_host = !options_.peer_to_peer && (rank > 0 || receivers > 1);
    for (uint64_t piece = 0; piece < pieces; ++piece) {
        if (through_host) copy_piece(outbox(rank, slot), message(rank, rank, slot), rank, piece, own.sender);
        record(own.sent[slot][piece], own.sender);
    }
    threads_.meet(rank);
    for (uint64_t piece = 0; piece < pieces && rank < receivers; ++piece) {
        for (int peer = 0; peer < ranks(); ++peer) {
            if (peer == rank) continue;
            order_after(ends_[peer].sent[slot][piece], own.receiver);
            copy_piece(message(peer, rank, slot), outbox(peer, slot), peer, piece, own.receiver);
        }
    }
    record(own.arrived[slot], own.receiver);
}

}  // namespace kerf::cuda
