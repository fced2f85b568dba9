#include <new>

#include "base/os/bus_error_handler.h"
#include "base/os/descriptors.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/terminal.h"
#include "cli/wording.h"

namespace {

using namespace kerf;
using namespace kerf::cli;

std::string overview() {
    std::string out = "kerf runs language models as they are published.\n\nUsage: kerf COMMAND [OPTIONS]\n\n";
    for (const Command& command : all_commands()) out += text("  {:12}{}\n", command.name, command.summary);
    return out + "\n`kerf help COMMAND` gives a command's options and an example.\n";
}

int fail(int status, std::string_view message) {
    print(text("kerf: {}\n", abridged(with_flags(message))), stderr);
    return status;
}

int dispatch(const std::string& name, const std::vector<std::string>& arguments) {
    if (name == "help" && !arguments.empty() && arguments[0] != "help") return dispatch(arguments[0], {"--help"});
    const bool asks_version = name == "--version" || name == "-v" || name == "version";
    if (name == "--help" || name == "-h" || name == "help" || asks_version) {
        print(asks_version ? "kerf " KERF_VERSION "\n" : overview());
        return 0;
    }
    const Command* command = find_command(name);
    if (!command) return fail(2, no_such_command(name) + "; see `kerf --help`");
    Flags flags(command->name, command->summary, arguments);
    flags.set_example(command->example);
    try {
        command->function(flags);
    } catch (const HelpShown&) {
        return 0;
    } catch (const UsageError& error) {
        // The hint replaces the error, which for -ngl would be about the value "gl" of -n.
        const std::string problem = foreign_flag_hint(arguments, flags.declared()).value_or(error.what());
        return fail(2, text("{}; see `kerf {} --help`", problem, command->name));
    }
    return 0;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only writing to stdout throws
    occupy_standard_descriptors();
    const BusErrorHandler for_mapped_files;
    try {
        if (argc >= 2) return dispatch(argv[1], {argv + 2, argv + argc});
        print(overview(), stderr);
        return 2;
    } catch (const std::bad_alloc&) {
        return fail(1, "out of host memory; close other programs, or lower --ctx");
    } catch (const std::exception& error) {
        return fail(1, error.what());
    }
}
