#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ps_train/input/record_reader.h"

namespace emberps::train {

// What the start of a delimited file shows, before any column has a role.
struct TableShape {
  // `first_line` is past the title and the header.
  RecordFile file;
  char delimiter = ',';
  size_t width = 0;
  // `width` names, or none.
  std::vector<std::string> header;
  std::vector<std::string> warnings;

  // Spreadsheets separate with semicolons where the comma is the decimal mark.
  bool decimal_comma() const { return delimiter == ';'; }
};

// Finds the delimiter, and the header if there is one. `has_header` overrides what the first row looks like.
absl::StatusOr<TableShape> DetectTableShape(const std::string& path, std::optional<bool> has_header);

// The same for a test file, given the training files' header, if they had one, and their width.
absl::StatusOr<TableShape> DetectTestShape(const std::string& path, const std::vector<std::string>& known,
                                           size_t width);

// A further file of the same input. It has the same delimiter, and either a header of mostly the same names or none.
absl::StatusOr<TableShape> ShapeOfPart(const std::string& path, const TableShape& first);

}  // namespace emberps::train
