// PaddlePaddle's sparse update rules in our terms.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "emberps/table_spec.h"

namespace emberps {

// The rule of one part of a row, embed_w or embedx_w.
class PaddleRule {
 public:
  // `name`, `lr` and `initial_g2sum` are as in PaddleOptions.
  static absl::StatusOr<PaddleRule> Make(absl::string_view name, std::optional<double> lr, double initial_g2sum);

  // With Paddle's default settings.
  static std::vector<PaddleRule> All();

  absl::string_view name() const;

  // How many floats follow `dim` weights in a saved row.
  size_t StateFloats(size_t dim) const;

  // An error if the rule cannot have written this, which most often means that the rule is another.
  absl::Status CheckState(std::span<const float> state) const;

  // A table that trains as nearly alike as ours can.
  SparseSpec Definition(size_t dim) const;

  // Whether `optimizer` can go on from this rule's state.
  bool Suits(const Optimizer& optimizer) const;

  // Appends `state` as `optimizer`, which suits the rule, keeps it.
  void ConvertState(std::span<const float> state, const Optimizer& optimizer, std::vector<float>& converted) const;

 private:
  enum class Kind { kNaive, kAdagrad, kStdAdagrad, kAdam, kSharedAdam };

  PaddleRule(Kind kind, double lr, double initial_g2sum) : kind_(kind), lr_(lr), initial_g2sum_(initial_g2sum) {}

  Kind kind_;
  double lr_;
  double initial_g2sum_;
};

}  // namespace emberps
