// The subcommands, one file each. A command declares its flags, parses them, and throws if it fails.
#pragma once

#include "cli/flags.h"

namespace kerf::cli {

void run(Flags& flags);
void chat(Flags& flags);
void serve(Flags& flags);
void plan(Flags& flags);
void pull(Flags& flags);
void devices(Flags& flags);
void bench(Flags& flags);
void perplexity(Flags& flags);
void tokenize(Flags& flags);
void logits(Flags& flags);

}  // namespace kerf::cli
