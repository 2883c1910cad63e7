#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tools/ps_train/input/format.h"
#include "tools/ps_train/model/loss.h"

namespace emberps::train {

enum class Role { kCategory, kNumeric, kLabel, kIgnored };

// What each column of a table, or each slot, is for.
struct Columns {
  // A column with no header is named by its position.
  std::vector<std::string> names;
  std::vector<Role> roles;
};

// What was told from a training file, and makes any other file give the same ids for the same features.
struct Schema {
  Format format = Format::kCsv;
  Loss loss = Loss::kLogistic;
  // Every feature's field is below this.
  size_t fields = 1;
  Columns columns;
  // Of a table: a name for each column, or none.
  std::vector<std::string> header;
};

}  // namespace emberps::train
