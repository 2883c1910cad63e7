#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "common/tally.h"

namespace emberps {
namespace v1 {
class TableSpec;
}

// A table's update rule, as a stateless batch kernel. A row is `dim` weights followed by `state_floats()` floats of
// optimizer state, aligned to 4 bytes and owned by the caller. Results are the same to the bit on every CPU.
// Immutable, so any thread may use it.
class RowOptimizer {
 public:
  // `spec` has passed ValidateSpec.
  RowOptimizer(const v1::TableSpec& spec, size_t dim);

  size_t state_floats() const { return state_floats_; }
  // The value that each float of the state starts with.
  float initial_state() const { return initial_state_; }

  // Writes the state of a row that has never been updated, behind the weights that `row` already holds.
  void InitState(float* row) const;

  // Whether `states`, of any number of rows, are finite, and their sums of squares and step counts are such.
  bool IsValidState(std::span<const float> states) const;

  // Applies `gradients[i]`, `dim` finite floats, to `rows[i]`. The rows are distinct. A row whose weights or state
  // would stop being finite is left as it was; returns how many were. `tallies` has one per row, or none for the
  // default.
  size_t Update(double lr, std::span<float* const> rows, std::span<const float* const> gradients,
                std::span<const Tally> tallies = {}) const;

  // Brings a row's weights within the table's bounds, as Update does.
  void Clamp(float* row) const;

 private:
  std::shared_ptr<const v1::TableSpec> spec_;
  size_t dim_;
  size_t state_floats_ = 0;
  float initial_state_ = 0;
};

}  // namespace emberps
