// The experts that stay in RAM. A short step mails its tokens to the CPU. For a long one it is quicker to bring the
// experts to the card, a layer at a time, from a copy in the card's own layout, which is pinned as far as the system
// allows.
#pragma once

#include "base/os/host_memory.h"
#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/region.h"
#include "ggml/cuda/weights/upload.h"
#include "ggml/multi/mailbox.h"

namespace kerf::cuda {

class RemoteExperts {
public:
    // Of the graph's ops that have a ticket. There may be none.
    RemoteExperts(const Graph& graph, const Capacity& capacity);
    RemoteExperts(const RemoteExperts&) = delete;
    RemoteExperts& operator=(const RemoteExperts&) = delete;
    ~RemoteExperts();

    int mailed_tokens() const { return mailed_tokens_; }
    bool any() const { return mailbox_ != nullptr; }
    bool streams() const { return !layers_.empty(); }  // some steps are too long for the mail
    Footprint footprint() const;

    // Allocates, opens the mailbox, and returns the weights that are still to be packed.
    std::vector<Upload> load();

    // Once loaded: that part of the copy could not be pinned. Empty if all was.
    std::string warning() const;

    // Holds the stream until the CPU has answered. No kernel runs meanwhile, so a display's watchdog has nothing to
    // end.
    void await_answer(const Stream& stream, const Ticket& ticket) const;

    // Throws if the mailbox has been interrupted, so that some answer is missing.
    void check_mail() const;

    // If it streams: the gate, up and down of each routed expert in turn, where they lie once they are fetched.
    Matrix matrix(const op::Experts& op, size_t index) const { return layer(op).matrix(index, buffer_.at(0)); }

    // A long step calls these in order. A layer is fetched in the background, while the ops before it run.
    void start_step(cudaStream_t stream) const { fetch(layers_.front(), stream); }
    void acquire(cudaStream_t stream) const;
    void release(const op::Experts& op, cudaStream_t stream) const;

private:
    struct Layer {
        struct Entry {
            const Projection* projection;
            Matrix shape;
            uint64_t tiles, order, bias;
        };
        ValueId out;
        std::vector<Entry> entries;
        uint64_t bytes = 0;
        PinnedMemory pinned;  // holds the copy, or else `pageable` does
        HostMemory pageable;

        uint8_t* image() const { return pinned ? pinned.get() : pageable.data(); }
        Matrix matrix(size_t index, const uint8_t* image) const;
    };

    void place(const op::Experts& op);
    void allocate_images();
    const Layer& layer(const op::Experts& op) const;
    void fetch(const Layer& layer, cudaStream_t stream) const;

    Mailbox* mailbox_ = nullptr;
    int mailed_tokens_;
    std::vector<Layer> layers_;
    Region buffer_;  // holds one layer
    PinnedMemory mail_memory_;
    OwnedStream fetcher_;
    OwnedEvent vacated_, fetched_;
};

}  // namespace kerf::cuda
