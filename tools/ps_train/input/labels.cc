#include "tools/ps_train/input/labels.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/text.h"
#include "tools/ps_train/input/column_names.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

// What the spellings of one label share, in the order of the classes.
std::pair<std::optional<float>, std::string> ClassKey(absl::string_view text) {
  const std::optional<float> number = ParseLabelValue(text, /*decimal_comma=*/true);
  return {number, number ? "" : absl::AsciiStrToLower(text)};
}

// One spelling of each class, in order.
std::vector<std::string> ClassesOf(std::vector<std::string> values) {
  std::ranges::sort(values, {}, [](const std::string& value) { return std::pair(ClassKey(value), value); });
  values.erase(std::ranges::unique(values, {}, ClassKey).begin(), values.end());
  return values;
}

}  // namespace

size_t CountClasses(const ColumnProfile& labels) { return ClassesOf(labels.values).size(); }

bool HasUsualClasses(const ColumnProfile& labels) {
  const auto all_of = [&](float negative) {
    return std::ranges::all_of(
        labels.values, [&](auto& value) { return ClassKey(value).first == negative || ClassKey(value).first == 1; });
  };
  return all_of(0) || all_of(-1);
}

absl::Status ChooseClasses(const ColumnProfile& labels, const std::string& positive, bool by_default, Schema& schema) {
  std::vector<std::string> classes = ClassesOf(labels.values);
  const bool numbers = labels.Mostly(labels.amounts);
  // Many whole numbers are more often ids than amounts.
  const bool like_ids = !numbers || (labels.fractions == 0 && classes.size() > ColumnProfile::kFewValues);
  const std::string other_column = schema.columns.names.empty() ? "" : "; --label picks the column";
  const std::string other_loss =
      numbers && schema.loss == Loss::kLogistic ? "; --loss squared predicts any number" : "";
  schema.label_advice = by_default && like_ids ? other_column + other_loss : other_loss + other_column;
  if (schema.loss == Loss::kSquared) {
    return positive.empty() ? absl::OkStatus() : absl::InvalidArgumentError("--positive needs --loss logistic");
  }
  if (positive.empty()) {
    if (classes.size() < 2) schema.label_advice.insert(0, "; --positive names the second of two classes");
    // One stray word among two classes shows only in the list.
    if (classes.size() > 2 && !numbers) schema.label_advice.insert(0, ": there are " + ListNames(classes));
    if (classes.size() == 2 && !HasUsualClasses(labels)) schema.classes = {classes[0], classes[1]};
    return absl::OkStatus();
  }
  const std::string found = ListNames(classes);
  std::erase_if(classes, [&](const std::string& each) { return ClassKey(each) == ClassKey(positive); });
  if (classes.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("--positive ", Quoted(positive), " must be one of two classes, but the labels include ", found));
  }
  schema.classes = {classes.empty() ? "" : classes[0], positive};
  return absl::OkStatus();
}

absl::StatusOr<float> LabelParser::Parse(absl::string_view text) {
  if (!classes_.positive.empty()) return ParseClass(text);
  const std::optional<float> label = ParseLabelValue(text, decimal_comma_);
  if (!label) return Refuse(text, loss_ == Loss::kSquared ? "a number" : "a number, nor one of just two classes");
  if (loss_ == Loss::kSquared || *label == 1) return *label;
  if (*label != 0 && *label != -1) return Refuse(text, "0, 1 or -1, nor one of just two classes");
  if (negative_.value_or(*label) != *label) {
    return absl::InvalidArgumentError("the labels include both 0 and -1, but the logistic loss takes two classes");
  }
  negative_ = label;
  return 0.0F;
}

absl::StatusOr<float> LabelParser::ParseClass(absl::string_view text) {
  if (text == classes_.positive) return 1.0F;
  if (text == classes_.negative && !text.empty()) return 0.0F;
  if (ClassKey(text) == ClassKey(classes_.positive)) return 1.0F;
  if (classes_.negative.empty() && !IsMissing(text)) classes_.negative = std::string(text);
  if (!text.empty() && ClassKey(text) == ClassKey(classes_.negative)) return 0.0F;
  return absl::InvalidArgumentError(absl::StrCat("the label ", Quoted(text), " is neither ", Quoted(classes_.negative),
                                                 " nor ", Quoted(classes_.positive)));
}

absl::Status LabelParser::Refuse(absl::string_view text, absl::string_view expected) const {
  // No flag mends a missing label.
  if (IsMissing(text))
    return absl::InvalidArgumentError(
        absl::StrCat("the label ", Quoted(text), " is not a number; fill it in or remove the line"));
  return absl::InvalidArgumentError(absl::StrCat("the label ", Quoted(text), " is not ", expected, advice_));
}

}  // namespace emberps::train
