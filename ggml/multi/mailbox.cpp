#include "ggml/multi/mailbox.h"

#include <atomic>

#include "base/error.h"
#include "base/waiting.h"
#include "ggml/exec/memory_plan.h"

namespace kerf {
namespace {

// The other side interrupts a wait if it fails, so this is only for one that is stuck.
constexpr std::chrono::minutes kPatience{20};

uint32_t read(uint32_t* flag) { return std::atomic_ref(*flag).load(std::memory_order_acquire); }

}  // namespace

uint64_t Mailbox::lay_out(uint8_t* memory, int tokens, Fields& fields) const {
    Layout layout;
    const auto place = [&]<class T>(T*& field, uint64_t count) {
        const uint64_t offset = layout.add(count * sizeof(T));
        if (memory) field = reinterpret_cast<T*>(memory + offset);
    };
    const uint64_t rows = tokens;
    for (uint32_t** flag : {&fields.asked, &fields.answered, &fields.interrupted}) place(*flag, 1);
    for (float** matrix : {&fields.x, &fields.result}) place(*matrix, rows * width_);
    for (float** matrix : {&fields.ids, &fields.weights}) place(*matrix, rows * chosen_);
    return layout.size();
}

uint64_t Mailbox::bytes(int tokens) const {
    Fields unused{};
    return lay_out(nullptr, tokens, unused);
}

void Mailbox::open(uint8_t* memory, int tokens) {
    lay_out(memory, tokens, fields_);
    clear();
}

void Mailbox::clear() const {
    KERF_ASSERT(fields_.asked != nullptr);
    for (uint32_t* flag : {fields_.asked, fields_.answered, fields_.interrupted}) std::atomic_ref(*flag).store(0);
}

void Mailbox::interrupt() const noexcept {
    constexpr uint32_t kPastEveryNumber = 1 << 30;  // a card compares by the sign of the difference
    raise(fields_.interrupted, 1);
    raise(fields_.answered, kPastEveryNumber);
}

void Mailbox::raise(uint32_t* flag, uint32_t number) noexcept {
    for (uint32_t seen = read(flag); seen < number && !std::atomic_ref(*flag).compare_exchange_weak(seen, number);) {
    }
}

void Mailbox::await(uint32_t* flag, uint32_t number) const {
    poll_until([&] { return read(flag) == number || read(fields_.interrupted); }, kPatience);
    if (read(flag) != number)
        throw Error(Status::device, "the card and the CPU that runs its experts have lost contact");
}

}  // namespace kerf
