#include "runtime/jinja/budget.h"

#include "base/error.h"

namespace kerf::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits), outer_(current) { current = this; }

Budget::~Budget() { current = outer_; }

void Budget::spend(size_t steps) {
    if (!current) return;
    if (steps > current->limits_.steps - current->steps_)
        throw Error(Status::unsupported, "rendering takes more than the limit of {} steps", current->limits_.steps);
    current->steps_ += steps;
}

void Budget::check_text_size(size_t bytes) {
    if (current && bytes > current->limits_.text_bytes)
        throw Error(Status::unsupported, "the text grows past the limit of {}",
                    bytes_text(current->limits_.text_bytes));
}

Budget::Charge::~Charge() {
    if (bytes_) current->memory_ -= bytes_;
}

void Budget::Charge::add(size_t bytes) {
    if (!current) return;
    if (bytes > current->limits_.memory_bytes - current->memory_)
        throw Error(Status::unsupported, "rendering needs more than the limit of {} of memory",
                    bytes_text(current->limits_.memory_bytes));
    current->memory_ += bytes;
    bytes_ += bytes;
}

}  // namespace kerf::jinja
