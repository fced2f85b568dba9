#pragma once

#include <functional>

namespace kerf {

// While one exists, XGrammar calls `check` before each mask that it compiles on this thread. It may throw.
class CompileWatch {
public:
    explicit CompileWatch(std::function<void()> check);
    CompileWatch(const CompileWatch&) = delete;
    CompileWatch& operator=(const CompileWatch&) = delete;
    ~CompileWatch();

private:
    std::function<void()> check_;
};

}  // namespace kerf
