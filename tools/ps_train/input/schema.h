#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "tools/ps_train/input/format.h"
#include "tools/ps_train/model/loss.h"

namespace emberps::train {

// A cell of kTokens holds categories between spaces.
enum class Role { kCategory, kNumeric, kLabel, kIgnored, kTokens };

inline bool IsFeature(Role role) { return role != Role::kLabel && role != Role::kIgnored; }

// What each column of a table, or each slot, is for.
struct Columns {
  // A column with no header is named by its position.
  std::vector<std::string> names;
  std::vector<Role> roles;

  size_t label() const { return std::ranges::find(roles, Role::kLabel) - roles.begin(); }
};

// The two labels of the logistic loss, unless they are the usual ones. The negative one may be unknown, and so empty.
struct Classes {
  std::string negative;
  std::string positive;

  bool operator==(const Classes&) const = default;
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
  Classes classes;
  // Whether LIBSVM's labels come as label:weight.
  bool weighted = false;
  // What to do about a label that does not fit. It is not stored with a model.
  std::string label_advice;
};

}  // namespace emberps::train
