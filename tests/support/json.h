#pragma once

#include "base/json.h"
#include "base/os/files.h"

namespace kerf::test {

inline Json read_json(const std::filesystem::path& path) { return Json::parse(read_text_file(path), path.string()); }

}  // namespace kerf::test
