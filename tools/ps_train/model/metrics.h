#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tools/ps_train/model/loss.h"

namespace emberps::train {

// A figure is absent if it belongs to the other loss, if there were no samples, or, for AUC, if they had one class.
struct Score {
  uint64_t samples = 0;
  std::optional<double> auc;
  std::optional<double> logloss;
  std::optional<double> rmse;
};

// Scores predictions in fixed memory. Its whole state is a list of sums, so adding the lists of threads and workers
// gives the state for all their samples.
class Metrics {
 public:
  explicit Metrics(Loss loss);

  // `prediction` is a logit under the logistic loss.
  void Add(double prediction, float label, float weight = 1);

  // Short enough for one Worker::Sum.
  std::span<const double> sums() const { return sums_; }
  // Adds the sums of another Metrics of the same loss.
  void Merge(std::span<const double> sums);

  Score Compute() const;

 private:
  std::optional<double> Auc() const;

  Loss loss_;
  std::vector<double> sums_;
};

}  // namespace emberps::train
