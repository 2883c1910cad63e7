// The values in a file of rows. An error quotes the value, and its caller adds the place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "common/line_reader.h"
#include "emberps/table.h"

namespace emberps {

// A reader hands its rows over when it holds about this many floats.
inline constexpr size_t kFloatsPerBatch = size_t{1} << 20;

// Takes some of a file's rows, which with those before them make up `fraction` of it. An error ends the reading.
using RowHandler = std::function<absl::Status(const RowBatch& batch, double fraction)>;

absl::Status BadInput(const auto&... parts) { return absl::InvalidArgumentError(absl::StrCat(parts...)); }

// An id may be written signed or unsigned.
absl::StatusOr<uint64_t> ParseId(absl::string_view text);

// A finite number.
absl::StatusOr<float> ParseFloat(absl::string_view text);

// An error unless a table of `type` can store it.
absl::Status CheckWeight(float weight, ValueType type);

// An error unless it is finite and not negative.
absl::Status CheckCount(absl::string_view what, float count);

// LineReader::Next, with the line that the reading had reached in its error.
absl::StatusOr<bool> NextLine(LineReader& lines, absl::string_view& line);

}  // namespace emberps
