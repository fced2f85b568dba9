#include "runtime/api/boundary.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <system_error>

#include "base/setting.h"
#include "runtime/text/excerpt.h"
#include "runtime/version.h"

namespace kerf::api {
namespace {

constexpr size_t kLargestStruct = 4096;

// A plain array, so that a failure can be recorded with no memory left, and the library can be unloaded.
thread_local char last_error[4096];

kerf_status record(kerf_status status, std::string_view message) {
    size_t size = std::min(message.size(), sizeof last_error - 1);
    while (size > 0 && size < message.size() && (message[size] & 0xc0) == 0x80) --size;  // not inside a character
    last_error[message.copy(last_error, size)] = '\0';
    return status;
}

kerf_status status_of(Status status) {
    switch (status) {
        case Status::invalid_argument: return KERF_INVALID_ARGUMENT;
        case Status::not_found: return KERF_NOT_FOUND;
        case Status::bad_file: return KERF_BAD_FILE;
        case Status::unsupported: return KERF_UNSUPPORTED;
        case Status::out_of_memory: return KERF_OUT_OF_MEMORY;
        case Status::context_full: return KERF_CONTEXT_FULL;
        case Status::io: return KERF_IO_ERROR;
        case Status::network: return KERF_NETWORK_ERROR;
        case Status::device: return KERF_DEVICE_ERROR;
        case Status::cancelled: return KERF_CANCELLED;
        case Status::internal: break;
    }
    return KERF_INTERNAL_ERROR;
}

std::string field_for(Setting which, std::string_view value) {
    if (which == Setting::raw) return "kerf_complete";
    if (which == Setting::precise) return "the CPU's reference kernels";
    if (which == Setting::image_tokens && value == "0") value = "-1";  // since zero is the default
    return text("`{}`{}{}", name_of(which), value.empty() ? "" : " = ", value);
}

}  // namespace

std::string with_fields(std::string_view message) { return worded(message, field_for); }

kerf_status record_failure() noexcept {
    try {
        try {
            throw;
        } catch (const Error& error) {
            return record(status_of(error.status()), with_fields(error.what()));  // which may run out of memory
        }
    } catch (const std::bad_alloc&) {
        return record(KERF_OUT_OF_MEMORY, "out of host memory; close other programs, or use a smaller context");
    } catch (const std::system_error& error) {
        return record(KERF_IO_ERROR, error.what());
    } catch (const std::exception& error) {
        return record(KERF_INTERNAL_ERROR, error.what());
    } catch (...) {
        return record(KERF_INTERNAL_ERROR, "a callback threw an exception");
    }
}

int choice(const char* word, const std::vector<std::string>& choices, const char* name) {
    const auto found = word ? std::ranges::find(choices, word) : choices.begin();
    if (found == choices.end())
        throw Error(Status::invalid_argument, "`{}` must be one of {}, not {}", name, join(choices, ", "),
                    excerpt(word));
    return static_cast<int>(found - choices.begin());
}

void check_size(size_t size, size_t first_size, const char* name) {
    if (size < first_size || size > kLargestStruct)
        throw Error(Status::invalid_argument,
                    "the `size` of this {0} is {1}; zero the struct and set it to sizeof({0})", name, size);
}

void read_fields(const void* given, size_t given_size, void* known, size_t known_size, const char* name) {
    const std::string_view bytes(static_cast<const char*>(given), given_size);
    if (bytes.find_first_not_of('\0', known_size) != bytes.npos)
        throw Error(Status::unsupported, "this {} sets a field that kerf {} does not have; update the library", name,
                    version());
    bytes.copy(static_cast<char*>(known), known_size);
}

void write_fields(const void* known, size_t known_size, void* given, size_t given_size) {
    std::memset(given, 0, given_size);
    std::memcpy(given, known, std::min(known_size, given_size));
    std::memcpy(given, &given_size, sizeof given_size);
}

}  // namespace kerf::api

using namespace kerf::api;

const char* kerf_version() { return kerf::version(); }

const char* kerf_last_error() { return last_error; }

kerf_status kerf_cancel_new(kerf_cancel** cancel) {
    return guarded([&] {
        *required(cancel, "cancel") = nullptr;
        *cancel = new kerf_cancel;
    });
}

void kerf_cancel_free(kerf_cancel* cancel) { delete cancel; }

void kerf_cancel_set(kerf_cancel* cancel, bool cancelled) {
    if (cancel) cancel->set = cancelled;
}
