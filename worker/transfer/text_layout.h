// Telling how a text file that no export wrote holds its rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/cells.h"
#include "emberps/transfer.h"

namespace emberps {

// An export's first line starts so.
inline constexpr absl::string_view kExportOpening = "# emberps table ";

// The defaults are those of an export.
struct TextLayout {
  char separator = kSpaces;
  // Whether most lines quote something. If not, a word between spaces keeps its quotes.
  bool quotes = false;
  // The lines up to this one are a title or a header.
  uint64_t header_line = 0;
  IdKind ids = IdKind::kNumbers;
  // Unless the ids are kRows.
  size_t id_column = 0;
  // The columns that hold weights, and then shows and clicks if `counts` is set. `width` counts all the columns.
  std::vector<size_t> values;
  bool counts = false;
  size_t width = 0;
  // What word2vec's header says.
  std::optional<uint64_t> rows;
  // What the user should know, a sentence each.
  std::vector<std::string> notices;

  bool words_may_split() const { return ids == IdKind::kStrings && separator == kSpaces && id_column == 0; }
};

// Reads the start of the file. Where that fits two readings, the error names the option that settles it.
absl::StatusOr<TextLayout> DetectTextLayout(const std::string& path, const TransferOptions& options);

}  // namespace emberps
