#pragma once

#include <cstdio>
#include <string>

#include "absl/strings/str_cat.h"

namespace emberps {

// Writes one line to standard error. The library lives in other people's programs, so it sets up no logging of its own.
template <class... Parts>
void Notice(const Parts&... parts) {
  const std::string line = absl::StrCat("emberps: ", parts..., "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace emberps
