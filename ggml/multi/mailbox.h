// How a card has the CPU run the experts that stay in RAM, in the middle of a step.
//
// The mailbox is host memory that both can reach. For each op::Experts that has a ticket, the client (the card) fills
// in x, ids and weights, and then stores the ticket's number in `asked`. The server (a CPU program that runs the same
// step) fills in `result`, and then stores that number in `answered`. Numbers rise through a step from 1, and the flags
// are zeroed between steps, so a captured graph can hold its numbers as constants.
#pragma once

#include <cstdint>

namespace kerf {

class Mailbox {
public:
    struct Fields {
        uint32_t *asked, *answered;
        uint32_t* interrupted;  // while it is not 0, every wait gives up
        float *x, *result;      // [tokens, width]; x is normalized
        float *ids, *weights;   // [tokens, chosen]
    };

    // A card fetches the experts instead, and runs them itself, in steps of more than `most_tokens`.
    Mailbox(int width, int chosen, int most_tokens) : width_(width), chosen_(chosen), most_tokens_(most_tokens) {}

    int most_tokens() const { return most_tokens_; }

    // The client provides the memory as it loads: `bytes` of it, aligned to 256, for its Program::mailed_tokens().
    uint64_t bytes(int tokens) const;
    void open(uint8_t* memory, int tokens);
    const Fields& fields() const { return fields_; }

    // Between steps.
    void clear() const;

    // From any thread. It also raises `answered` past every number, which releases a card that waits for one.
    void interrupt() const noexcept;

    // For whichever side runs on the host. A flag never falls. A wait is bounded, and throws Status::device if it gives
    // up.
    static void raise(uint32_t* flag, uint32_t number) noexcept;
    void await(uint32_t* flag, uint32_t number) const;

private:
    // Returns the bytes that the fields take, and points them into `memory` unless that is null.
    uint64_t lay_out(uint8_t* memory, int tokens, Fields& fields) const;

    int width_, chosen_, most_tokens_;
    Fields fields_{};
};

}  // namespace kerf
