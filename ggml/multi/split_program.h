// The graphs of several devices, run as one program.
#pragma once

#include <optional>

#include "ggml/exec/program.h"

namespace kerf {

// A graph cut into stages, each of which hands on some values through the host to the next. The ranks of a stage
// run at once, each on a thread of its own, and exchange values through their link.
struct Split {
    // An external value of `whole`, and a part's own id for it.
    struct Port {
        ValueId whole, own;
    };

    struct Part {
        Graph graph;
        int device = 0;                // in `devices`
        std::vector<ValueId> in, out;  // from the stage before, and (of rank 0) for the next
        std::vector<Port> ports;
    };

    struct Stage {
        std::vector<Part> ranks;
        std::shared_ptr<Link> link;   // if there are several
        std::optional<Part> experts;  // the server of `mailbox`, whose client is rank 0
        std::shared_ptr<Mailbox> mailbox;
    };

    Graph whole;  // what one device would run
    std::vector<Device> devices;
    std::vector<Stage> stages;

    // If set, the stages work at once, on a pipeline of sqrt(tokens / pipeline_tokens) pieces of a step. More pieces
    // fill the pipeline sooner, and each reads all the weights again.
    int pipeline_tokens = 0;

    std::string cut;  // differs between splits whose devices remember different things
};

int pipeline_pieces(int tokens, int pipeline_tokens);

using Compiler = std::function<std::unique_ptr<Program>(const Graph&, const Device&, const Capacity&)>;

struct CompiledSplit {
    // Its graph() is the whole one, and its device() the one that samples, under the names of all that have work.
    // Its footprint, placements and states cover every part. A split of one part gives that part's own program.
    std::unique_ptr<Program> program;
    std::vector<std::vector<const Program*>> parts;  // by device; `program` owns them
};

CompiledSplit compile_split(const Split& split, const Capacity& capacity, const Compiler& compiler = compile);

// For each device, the bytes of those of its weights and constants that another device holds too.
std::vector<uint64_t> replicated_bytes(const std::vector<std::vector<const Program*>>& parts);

}  // namespace kerf
