#pragma once

namespace kerf {

// Such as "0.1.0".
const char* version();

}  // namespace kerf
