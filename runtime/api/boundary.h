// Crossing between C and C++: exceptions become statuses, and the caller's structs are checked and brought up to date.
#pragma once

#include <atomic>
#include <functional>
#include <initializer_list>

#include "base/error.h"
#include "runtime/api/kerf.h"

struct kerf_cancel {
    std::atomic<bool> set = false;
};

namespace kerf::api {

// A message of the library's, with the options that it names written as the fields of kerf.h.
std::string with_fields(std::string_view message);

// For a catch block: keeps the message of the current exception, and gives its status.
kerf_status record_failure() noexcept;

template <class Body>
kerf_status guarded(const Body& body) noexcept {
    try {
        body();
        return KERF_OK;
    } catch (...) {
        return record_failure();
    }
}

template <class T>
T* required(T* pointer, const char* name) {
    if (!pointer) throw Error(Status::invalid_argument, "`{}` is NULL", name);
    return pointer;
}

template <class T>
T in_range(T value, T low, T high, const char* name) {
    if (value >= low && value <= high) return value;
    throw Error(Status::invalid_argument, "`{}` must be from {} to {}, not {}", name, low, high, value);
}

// The index of `word` among the choices; 0 for NULL.
int choice(const char* word, const std::vector<std::string>& choices, const char* name);

inline const std::atomic<bool>* flag_of(const kerf_cancel* cancel) { return cancel ? &cancel->set : nullptr; }

// When a struct grows, its size in the first release becomes a constant here: callers may pass any size from that up.
template <class Struct>
constexpr size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr size_t kFirstSize<kerf_sampling> = offsetof(kerf_sampling, repeat_last_n);
template <>
inline constexpr size_t kFirstSize<kerf_reply_options> = offsetof(kerf_reply_options, json_schema);
template <>
inline constexpr size_t kFirstSize<kerf_model_options> = offsetof(kerf_model_options, parallel);
template <>
inline constexpr size_t kFirstSize<kerf_model_info> = offsetof(kerf_model_info, cache_tokens);
template <>
inline constexpr size_t kFirstSize<kerf_chat_options> = offsetof(kerf_chat_options, overflow);
template <>
inline constexpr size_t kFirstSize<kerf_reply_info> = offsetof(kerf_reply_info, drafted_tokens);

void check_size(size_t size, size_t first_size, const char* name);
void read_fields(const void* given, size_t given_size, void* known, size_t known_size, const char* name);
void write_fields(const void* known, size_t known_size, void* given, size_t given_size);

// Fields that the caller's release lacks are zero, and all are if `given` is null.
template <class Struct>
Struct read_struct(const Struct* given, const char* name) {
    Struct known{};
    if (!given) return known;
    check_size(given->size, kFirstSize<Struct>, name);
    read_fields(given, given->size, &known, sizeof known, name);
    return known;
}

// Fills in the fields that both releases have, and zeroes any further ones. `given` may be null.
template <class Struct>
void write_struct(const Struct& known, Struct* given, const char* name) {
    if (!given) return;
    check_size(given->size, kFirstSize<Struct>, name);
    write_fields(&known, sizeof known, given, given->size);
}

}  // namespace kerf::api
