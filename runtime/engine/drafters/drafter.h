// A source of guesses at a reply's next tokens. A wrong guess costs time, and never changes the reply.
#pragma once

#include "models/plan/drafting.h"
#include "runtime/engine/prefix_cache.h"

namespace kerf {

struct Proposal {
    std::vector<int> tokens;  // that may follow the sequence, in order

    // How many of the sequence's last tokens speak for them, or 0 if the drafter has no such measure. Acceptance is
    // counted apart for weak and for strong evidence.
    int evidence = 0;
};

// The engine's thread alone uses it.
class Drafter {
public:
    struct Ask {
        const Sequence* sequence;
        const Sampling* sampling;  // a drafter that samples uses the reply's own noise
        int most;                  // tokens; at least 1
        Proposal* proposal;        // empty, and may stay so
    };

    virtual ~Drafter() = default;

    virtual DraftCost cost() const = 0;
    virtual int most_drafts() const { return kMostDrafts; }

    // The chance that a draft is right if those before it were, until a reply has shown better.
    virtual double prior(int evidence) const = 0;

    // Whether its drafts are made by the step before (Feed::ahead), so that `propose` only hands them over.
    virtual bool works_ahead() const { return false; }

    virtual void propose(std::span<const Ask> asks) = 0;

    // The slot's sequence has left.
    virtual void forget(int /*slot*/) {}

    // After a failure: forgets every slot, and all that it has computed.
    virtual void clear() noexcept {}
};

}  // namespace kerf
