// About how many bytes weights take on any backend.
#pragma once

#include "models/blocks/decoder.h"

namespace kerf {

double bytes_of(const Weight& weight);
double bytes_of(const Mlp& mlp);
double bytes_of(const std::vector<Mlp>& experts);
double bytes_of(const GatedMlp& block);
double bytes_of(const Attention& block);
double bytes_of(const DeltaNet& block);

// Less the router, and experts that stay in RAM.
double bytes_of(const Mixture& block);
double bytes_of(const Layer& layer);

}  // namespace kerf
