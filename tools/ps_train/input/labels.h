// Telling what kind of labels an input has, and reading them.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tools/ps_train/input/column_profile.h"
#include "tools/ps_train/input/schema.h"

namespace emberps::train {

// How many labels the cells stand for, up to a few: 1, +1.0 and "true" are one.
size_t CountClasses(const ColumnProfile& labels);

// Whether there are no labels but 0 and 1, or -1 and 1.
bool HasUsualClasses(const ColumnProfile& labels);

// Sets the schema's classes and its advice, under its loss. Unless `positive` names one of two classes, the greater
// number or the later word counts as 1, as in scikit-learn. `by_default` says that nothing chose the label's column.
absl::Status ChooseClasses(const ColumnProfile& labels, const std::string& positive, bool by_default, Schema& schema);

// Reads one file's labels. Under the logistic loss they come out as 0 and 1.
class LabelParser {
 public:
  explicit LabelParser(const Schema& schema, bool decimal_comma = false)
      : loss_(schema.loss), classes_(schema.classes), advice_(schema.label_advice), decimal_comma_(decimal_comma) {}

  absl::StatusOr<float> Parse(absl::string_view text);

 private:
  absl::StatusOr<float> ParseClass(absl::string_view text);
  absl::Status Refuse(absl::string_view text, absl::string_view expected) const;

  Loss loss_;
  Classes classes_;
  std::string advice_;
  bool decimal_comma_;
  // A file with both 0 and -1 has three classes.
  std::optional<float> negative_;
};

}  // namespace emberps::train
