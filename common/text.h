#pragma once

#include <array>
#include <charconv>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace emberps {

// Whether protobuf takes `text` in a string field.
bool IsUtf8(absl::string_view text);

// Users' text as it appears in a message or a log: in quotes, on one line, and cut short if it is very long.
inline std::string Quoted(absl::string_view text) {
  constexpr size_t kLongest = 300;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...\"" : "\"");
}

// The shortest text that reads back as exactly `value`.
template <class Float>
std::string ExactText(Float value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

// "rank 3" or "ranks 1, 2".
template <class Ranks>
std::string RankList(const Ranks& ranks) {
  constexpr size_t kMostShown = 16;
  const auto count = static_cast<size_t>(ranks.size());
  std::string text = count == 1 ? "rank" : "ranks";
  for (size_t i = 0; i < count && i < kMostShown; ++i) absl::StrAppend(&text, i == 0 ? " " : ", ", ranks.data()[i]);
  if (count > kMostShown) absl::StrAppend(&text, " and ", count - kMostShown, " more");
  return text;
}

}  // namespace emberps
