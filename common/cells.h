// The cells of delimited text, quoted as in CSV.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

struct csv_parser;

namespace emberps {

// These delimiters stand for a run of spaces, and for "::". Cells between double colons are never quoted.
inline constexpr char kSpaces = ' ';
inline constexpr char kDoubleColon = ':';

// What two spellings of a column's name share: "User ID" and "user_id" give the same.
std::string NameKey(absl::string_view name);

// Whether a column's name says that it holds ids, as "id", "item_id" and "userId" do.
bool NamesIds(absl::string_view name);

// Whether some cell starts with a quote. Otherwise quotes are ordinary characters, as in `5" disk`.
bool HasQuotedCell(absl::string_view record, char delimiter);

// Splits records without allocating, once it has seen the longest. Each thread needs its own copy.
class CellSplitter {
 public:
  explicit CellSplitter(char delimiter);
  CellSplitter(const CellSplitter& other) : CellSplitter(other.delimiter_) {}
  CellSplitter& operator=(const CellSplitter&) = delete;
  ~CellSplitter();

  // The cells without their quotes or surrounding space, valid until the next call and as long as `record`.
  absl::StatusOr<std::span<const absl::string_view>> Split(absl::string_view record);

 private:
  void Start();
  absl::Status SplitQuoted(absl::string_view record);

  char delimiter_;
  std::unique_ptr<csv_parser> parser_;
  std::string unquoted_;
  std::vector<absl::string_view> cells_;
};

}  // namespace emberps
