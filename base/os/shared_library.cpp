#include "base/os/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace kerf {

std::optional<SharedLibrary> SharedLibrary::open(std::initializer_list<std::string> names) {
    for (const std::string& name : names)
        if (void* handle = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle, name);
    return std::nullopt;
}

void* SharedLibrary::symbol(const char* name) const {
    if (void* address = ::dlsym(handle_, name)) return address;
    throw Error(Status::unsupported, "{} has no function {}; install a newer version of it", name_, name);
}

}  // namespace kerf
