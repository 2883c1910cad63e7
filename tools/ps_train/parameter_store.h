#pragma once

#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "emberps/worker.h"
#include "tools/ps_train/data/batch.h"
#include "tools/ps_train/model/model.h"
#include "tools/ps_train/settings.h"

namespace emberps::train {

// The model's parameters on the servers: one sparse table of rows, and a dense table per layer. Any thread may use it.
class ParameterStore {
 public:
  // Replaces the tables that an earlier job left.
  static absl::StatusOr<ParameterStore> Open(Worker& worker, const Settings& settings);

  // The tables that are there, for scoring. An error if they do not have the shape in `settings`.
  static absl::StatusOr<ParameterStore> Find(Worker& worker, const Settings& settings);

  const SparseTable& rows() const { return rows_; }

  // Reads what a training step needs, in one round trip.
  absl::Status Pull(Trainer& trainer, const Batch& batch, Parameters& parameters) const;

  // Pushes the gradients times `weight`, and leaves them changed.
  absl::Status Push(Trainer& trainer, const Batch& batch, float weight, Parameters& gradients) const;

  // Read what the servers hold, for scoring.
  absl::Status LookupRows(const Batch& batch, Parameters& parameters) const;
  absl::Status LookupLayers(Parameters& parameters) const;

 private:
  ParameterStore(SparseTable rows, const Settings& settings)
      : rows_(std::move(rows)),
        factor_scale_(settings.factor_scale),
        factor_gradient_scale_(settings.factor_gradient_scale) {}

  void ScaleRows(float weight_scale, float factor_scale, std::vector<float>& rows) const;
  void SizeLayers(Layers& layers) const;

  SparseTable rows_;
  std::vector<DenseTable> layers_;
  float factor_scale_;
  float factor_gradient_scale_;
};

}  // namespace emberps::train
