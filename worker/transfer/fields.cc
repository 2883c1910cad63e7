#include "worker/transfer/fields.h"

#include <cmath>
#include <limits>

#include "absl/strings/numbers.h"
#include "common/text.h"

namespace emberps {

absl::StatusOr<uint64_t> ParseId(absl::string_view text) {
  if (uint64_t id = 0; absl::SimpleAtoi(text, &id)) return id;
  if (int64_t id = 0; absl::SimpleAtoi(text, &id)) return static_cast<uint64_t>(id);
  return absl::InvalidArgumentError(Quoted(text) + " is not a 64-bit id");
}

absl::StatusOr<float> ParseFloat(absl::string_view text) {
  if (float value = 0; absl::SimpleAtof(text, &value) && std::isfinite(value)) return value;
  return absl::InvalidArgumentError(Quoted(text) + " is not a finite float32 number such as -0.25 or 1e-3");
}

absl::Status CheckWeight(float weight, ValueType type) {
  const float largest = type == ValueType::kFloat16    ? 65504
                        : type == ValueType::kBFloat16 ? 0x1.FEp127F
                                                       : std::numeric_limits<float>::max();
  if (std::abs(weight) <= largest) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the weight ", weight, " is outside the range of the table's type, +-", largest));
}

absl::Status CheckCount(absl::string_view what, float count) {
  if (count >= 0 && std::isfinite(count)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(what, " must be finite and not negative, but is ", count));
}

absl::StatusOr<bool> NextLine(LineReader& lines, absl::string_view& line) {
  absl::StatusOr<bool> more = lines.Next(line);
  if (more.ok()) return more;
  return absl::Status(more.status().code(),
                      absl::StrCat(more.status().message(), " (after line ", lines.line_number(), ")"));
}

}  // namespace emberps
