#pragma once

#include <cstddef>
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
  // The first well-formed rows, `width` cells each.
  std::vector<std::vector<std::string>> rows;

  // Spreadsheets separate with semicolons where the comma is the decimal mark.
  bool decimal_comma() const { return delimiter == ';'; }
};

// Finds the delimiter (comma, tab, semicolon or bar), and the header if there is one.
absl::StatusOr<TableShape> DetectTableShape(const std::string& path);

}  // namespace emberps::train
