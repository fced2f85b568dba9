// Holds a rendering to its limits.
#pragma once

#include <cstddef>

#include "runtime/jinja/limits.h"

namespace kerf::jinja {

// While it lives, it meters everything that its thread does with values. It is ambient, not passed around, so that no
// way of making a value can escape it. Values made under a budget must die before it does.
class Budget {
public:
    explicit Budget(const Limits& limits);
    Budget(const Budget&) = delete;
    Budget& operator=(const Budget&) = delete;
    ~Budget();

    // Each throws Status::unsupported past its limit, and does nothing where no budget lives.
    static void spend(size_t steps);
    static void spend_on_text(size_t bytes) { spend(1 + bytes / 16); }
    static void check_text_size(size_t bytes);

    // Memory that counts until this is destroyed.
    class Charge {
    public:
        Charge() = default;
        Charge(const Charge&) = delete;
        Charge& operator=(const Charge&) = delete;
        ~Charge();

        void add(size_t bytes);

    private:
        size_t bytes_ = 0;
    };

private:
    Limits limits_;
    size_t steps_ = 0, memory_ = 0;
    Budget* outer_;
};

}  // namespace kerf::jinja
