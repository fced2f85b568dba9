// The layouts in which experts are stored, each read as one plain MLP per expert.
#pragma once

#include "models/dialects/dialect.h"

namespace kerf {

// A projection for each expert from matrices that are stored together (see Checkpoint::stack). `bias` names their
// biases [count, rows], or is empty.
std::vector<Projection> stacked_projections(Checkpoint& checkpoint, const std::string& name, const std::string& bias,
                                            int count, int rows, int inputs, bool floats_transposed);

// Takes the gate and up rows of one expert apart.
Mlp unfuse(const Projection& gate_up, Projection down, ExpertShape::Fusion fusion);

// Tells from their biases whether `gate` and `up` are what their names say, or the halves of a matrix in which gate and
// up rows alternate. Gives ExpertRows::detect if the biases do not tell.
ExpertRows detect_expert_rows(const std::vector<Mlp>& experts);

}  // namespace kerf
