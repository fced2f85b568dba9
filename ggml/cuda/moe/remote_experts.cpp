#include "ggml/cuda/moe/remote_experts.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "ggml/cuda/device/driver.h"
#include "ggml/cuda/gemm/tiling.h"
#include "ggml/cuda/weights/pack.h"

namespace kerf::cuda {

RemoteExperts::RemoteExperts(const Graph& graph, const Capacity& capacity) : mailed_tokens_(capacity.tokens) {
    for (const Op& op : graph.ops) {
        const auto* experts = std::get_if<op::Experts>(&op);
        if (!experts || !experts->ticket) continue;
        mailbox_ = experts->ticket.mailbox.get();
        mailed_tokens_ = std::min(capacity.tokens, mailbox_->most_tokens());
        if (capacity.tokens > mailed_tokens_) place(*experts);
    }
    if (streams()) buffer_.add(std::ranges::max_element(layers_, {}, &Layer::bytes)->bytes + kWeightOverreadBytes);
}

RemoteExperts::~RemoteExperts() { run_out(fetcher_); }

void RemoteExperts::place(const op::Experts& op) {
    Layer& layer = layers_.emplace_back(Layer{op.out});
    Layout image;
    for (const Mlp& mlp : op.experts) {
        for (const Projection* projection : {&mlp.gate, &mlp.up, &mlp.down}) {
            const Matrix shape = packed_shape(*projection->weight);
            layer.entries.push_back({projection, shape,
                                     image.add(static_cast<uint64_t>(shape.tile_count()) * shape.tile_bytes),
                                     image.add(projection->weight->reordered() ? shape.cols() * sizeof(int) : 0),
                                     image.add(projection->bias ? shape.rows * sizeof(float) : 0)});
        }
    }
    layer.bytes = image.size();
}

Matrix RemoteExperts::Layer::matrix(size_t index, const uint8_t* image) const {
    const Entry& entry = entries[index];
    Matrix matrix = entry.shape;
    matrix.tiles = image + entry.tiles;
    matrix.order = entry.projection->weight->reordered() ? reinterpret_cast<const int*>(image + entry.order) : nullptr;
    matrix.bias = entry.projection->bias ? reinterpret_cast<const float*>(image + entry.bias) : nullptr;
    return matrix;
}

const RemoteExperts::Layer& RemoteExperts::layer(const op::Experts& op) const {
    const auto found = std::ranges::find(layers_, op.out, &Layer::out);
    KERF_ASSERT(found != layers_.end());
    return *found;
}

Footprint RemoteExperts::footprint() const {
    uint64_t host = mailbox_ ? mailbox_->bytes(mailed_tokens_) : 0;
    for (const Layer& layer : layers_) host += layer.bytes;
    return {.scratch = buffer_.size(), .host = host};
}

// The driver sends pageable memory through small pinned buffers of its own, at about half the speed.
void RemoteExperts::allocate_images() {
    constexpr uint64_t kReserveBytes = 256 << 20;  // left to what is loaded later, which cannot do without pinning
    const PinnedMemory reserve = try_to_pin(kReserveBytes);
    bool may_pin = reserve != nullptr;
    for (Layer& layer : layers_) {
        if (may_pin) layer.pinned = try_to_pin(layer.bytes);
        may_pin = layer.pinned != nullptr;
        if (!may_pin) layer.pageable = HostMemory(layer.bytes);
    }
}

std::string RemoteExperts::warning() const {
    uint64_t all = 0, pageable = 0;
    for (const Layer& layer : layers_) {
        all += layer.bytes;
        pageable += layer.pinned ? 0 : layer.bytes;
    }
    if (pageable == 0) return "";
    return text(
        "long prompts are slower, because {} of the {} of experts in RAM cannot be pinned: the system is out of memory "
        "that it lets a card reach",
        bytes_text(pageable), bytes_text(all));
}

std::vector<Upload> RemoteExperts::load() {
    if (mailbox_) {
        mail_memory_ = allocate_pinned(mailbox_->bytes(mailed_tokens_));
        mailbox_->open(mail_memory_.get(), mailed_tokens_);
    }
    if (!streams()) return {};
    buffer_.allocate("a layer of the experts in RAM");
    allocate_images();
    fetcher_ = create_stream();
    vacated_ = create_event();
    fetched_ = create_event();
    std::vector<Upload> uploads;
    for (const Layer& layer : layers_) {
        uint8_t* const image = layer.image();
        for (size_t index = 0; index < layer.entries.size(); ++index) {
            const auto& [weight, bias, updates] = *layer.entries[index].projection;
            uploads.push_back({weight.get(), layer.matrix(index, image), true});
            if (bias) std::ranges::copy(bias->read(), reinterpret_cast<float*>(image + layer.entries[index].bias));
        }
    }
    return uploads;
}

void RemoteExperts::await_answer(const Stream& stream, const Ticket& ticket) const {
    if (stream.dry) return;
    const auto answered = reinterpret_cast<CUdeviceptr>(mailbox_->fields().answered);
    const CUresult result = driver().wait_for_value(stream.handle, answered, ticket.number, CU_STREAM_WAIT_VALUE_GEQ);
    check(static_cast<cudaError_t>(result), "waiting for the experts in RAM");  // the two number their errors alike
}

void RemoteExperts::check_mail() const {
    if (mail_memory_ && std::atomic_ref(*mailbox_->fields().interrupted).load())
        throw Error(Status::device, "another of the split's devices has failed");
}

void RemoteExperts::fetch(const Layer& layer, cudaStream_t stream) const {
    constexpr std::string_view kDoing = "fetching experts";
    check(cudaEventRecord(vacated_.get(), stream), kDoing);
    check(cudaStreamWaitEvent(fetcher_.get(), vacated_.get(), 0), kDoing);
    check(cudaMemcpyAsync(buffer_.at(0), layer.image(), layer.bytes, cudaMemcpyHostToDevice, fetcher_.get()), kDoing);
    check(cudaEventRecord(fetched_.get(), fetcher_.get()), kDoing);
}

void RemoteExperts::acquire(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, fetched_.get(), 0), "fetching experts");
}

void RemoteExperts::release(const op::Experts& op, cudaStream_t stream) const {
    if (const Layer* done = &layer(op); done != &layers_.back()) fetch(*(done + 1), stream);
}

}  // namespace kerf::cuda
