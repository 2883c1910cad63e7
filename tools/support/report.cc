#include "tools/support/report.h"

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wrappers.pb.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"

namespace emberps {

std::string JsonString(absl::string_view text) {
  google::protobuf::StringValue value;
  // A path need not be UTF-8, and JSON must be.
  value.set_value(IsUtf8(text) ? std::string(text) : absl::CHexEscape(text));
  std::string json;
  return google::protobuf::util::MessageToJsonString(value, &json).ok() ? json : "null";
}

std::string JsonNumber(double number) {
  if (!std::isfinite(number)) return "null";
  return number == std::trunc(number) && std::abs(number) < 1e18 ? absl::StrFormat("%.0f", number) : ExactText(number);
}

std::string JsonArray(const std::vector<std::string>& values) { return "[" + absl::StrJoin(values, ", ") + "]"; }

std::string JsonObject(const std::vector<std::pair<std::string, std::string>>& fields) {
  const auto append = [](std::string* out, const auto& field) {
    absl::StrAppend(out, JsonString(field.first), ": ", field.second);
  };
  return "{" + absl::StrJoin(fields, ", ", append) + "}";
}

std::string HumanBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KB", "MB", "GB", "TB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 || value >= 100 ? 0 : 1, value, kUnits[unit]);
}

std::string AlignedTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A last cell may run on without widening its column.
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) absl::StrAppendFormat(&text, "%-*s  ", widths[i], row[i]);
    absl::StrAppend(&text, row.back(), "\n");
  }
  return text;
}

std::string Cell(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isgraph) ? std::string(text) : Quoted(text);
}

}  // namespace emberps
