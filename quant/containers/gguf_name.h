// The name of a GGUF file: STEM.gguf, or STEM-00002-of-00005.gguf for a part of a split one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kerf {

// "-00002-of-00005.gguf"; parts count from 1.
std::string gguf_part_suffix(int64_t part, int64_t parts);

class GgufName {
public:
    explicit GgufName(std::string path);

    bool is_split() const { return parts_ > 0; }
    int64_t part() const { return part_; }

    // The paths of all parts in order. Unless split, the path alone.
    std::vector<std::string> all_parts() const;

private:
    std::string stem_;  // unless split, the whole path
    int64_t part_ = 1, parts_ = 0;
};

}  // namespace kerf
