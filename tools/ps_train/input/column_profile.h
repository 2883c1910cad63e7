#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace emberps::train {

// What the cells of one column or slot are like. It is the same in whatever order they are added.
struct ColumnProfile {
  static constexpr size_t kFewValues = 12;

  void Add(absl::string_view cell, bool decimal_comma = false);

  // Whether `count` is nine in ten of the filled cells, so that a malformed cell is reported and changes no role.
  bool Mostly(size_t count) const { return count * 10 >= filled * 9; }

  // The cells that are not missing, and how many of them are of each kind.
  size_t filled = 0;
  size_t amounts = 0;
  size_t fractions = 0;
  // With a point or a minus sign, which no id has.
  size_t measurements = 0;
  size_t below_one = 0;
  size_t ratings = 0;
  size_t timestamps = 0;
  size_t hashes = 0;
  // Whole numbers other than 0, cells with a point, and those of them such as 1.250.
  size_t counts = 0;
  size_t points = 0;
  size_t thousands = 0;
  std::string thousands_example;
  // The distinct cells, up to one more than kFewValues.
  std::vector<std::string> values;
};

}  // namespace emberps::train
