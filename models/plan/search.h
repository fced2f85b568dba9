// Trying arrangements and contexts until one fits.
#pragma once

#include "models/plan/fitter.h"

namespace kerf {

// The first arrangement that fits a context, or else the one that came closest.
struct Outcome {
    Arrangement arrangement;
    Attempt attempt;
    std::string shortage;                  // what the closest one before it lacked, not counting last resorts
    std::vector<std::string> unsupported;  // why others before it could not be compiled

    bool exists() const { return attempt.compiled.program != nullptr; }
    bool fits() const { return exists() && attempt.fits(); }
    int context() const { return attempt.compiled.program->capacity().context; }
};

enum class Resorts : uint8_t { all, none };

// Its arguments outlive it.
class Search {
public:
    Search(const Model& model, const PlanOptions& options, const CardFinder& cards, const Compiler& compiler);

    const Workload& workload() const { return work_; }
    const Inventory& inventory() const { return inventory_; }
    const Fitter& fitter() const { return fitter_; }
    const std::vector<Arrangement>& arrangements() const { return arrangements_; }
    int wanted_context() const { return wanted_; }

    Outcome at(int context, Resorts resorts = Resorts::all) const;

    // With the largest halving of `context` that fits. The smallest is tried first, as it settles whether any does.
    Outcome below(int context, Resorts resorts = Resorts::all) const;

    bool would_fit() const { return at(least_context()).fits(); }

    // The context that a plan would end up with, or 0 if it would be refused.
    int fitting_context() const;

    std::string describe_needs(const Attempt& attempt) const;

private:
    int least_context() const;
    Arrangement with_mail_limit(Arrangement arrangement) const;

    const PlanOptions& options_;
    const Inventory inventory_;
    const Fitter fitter_;
    const int wanted_;
    const Workload work_;
    const std::vector<Arrangement> arrangements_;
};

}  // namespace kerf
