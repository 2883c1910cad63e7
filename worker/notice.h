#pragma once

#include <cstdio>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/deadline.h"

namespace emberps {

// Writes one line to standard error. The library lives in other people's programs, so it sets up no logging of its own.
template <class... Parts>
void Notice(const Parts&... parts) {
  const std::string line = absl::StrCat("emberps: ", parts..., "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

// Tells the user of a wait, at most once every 10 seconds.
inline void NoticeWait(absl::string_view awaited, absl::string_view cause, Deadline& next_notice) {
  constexpr std::chrono::seconds kNoticePeriod(10);
  if (Clock::now() < next_notice) return;
  next_notice = Clock::now() + kNoticePeriod;
  Notice("waiting for ", awaited, ": ", cause);
}

}  // namespace emberps
