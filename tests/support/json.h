#pragma once

#include "ggml/base/files.h"
#include "quant/json.h"

namespace kerf::test {

inline Json read_json(const std::filesystem::path& path) { return Json::parse(read_text_file(path), path.string()); }

}  // namespace kerf::test
