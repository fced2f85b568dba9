#pragma once

#include <optional>
#include <string>

namespace kerf {

// A library loaded at run time, so that the program starts without it. It is never unloaded.
class SharedLibrary {
public:
    // The first of `names` that loads.
    static std::optional<SharedLibrary> open(std::initializer_list<std::string> names);

    // Throws if the symbol is missing.
    template <class Function>
    void bind(Function*& function, const char* name) const {
        function = reinterpret_cast<Function*>(symbol(name));
    }

private:
    SharedLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
    void* symbol(const char* name) const;

    void* handle_;
    std::string name_;
};

}  // namespace kerf
