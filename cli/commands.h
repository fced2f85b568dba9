// The subcommands, one file each. A command declares its flags, parses them, and throws if it fails.
#pragma once

#include <span>

#include "cli/flags.h"

namespace kerf::cli {

struct Command {
    const char* name;
    void (*function)(Flags&);
    const char* summary;
    const char* example;
};

std::span<const Command> all_commands();
std::vector<std::string> command_names();

// Also by its name in Ollama. Null if there is none.
const Command* find_command(std::string_view name);

// Says so, with a guess at what was meant.
std::string no_such_command(const std::string& name);

void run(Flags& flags);
void chat(Flags& flags);
void serve(Flags& flags);
void embed(Flags& flags);
void plan(Flags& flags);
void pull(Flags& flags);
void list(Flags& flags);
void rm(Flags& flags);
void show(Flags& flags);
void devices(Flags& flags);
void check(Flags& flags);
void bench(Flags& flags);
void perplexity(Flags& flags);
void tokenize(Flags& flags);
void logits(Flags& flags);
void completion(Flags& flags);

}  // namespace kerf::cli
