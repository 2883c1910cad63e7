#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "tools/ps_train/data/batch.h"
#include "tools/ps_train/model/loss.h"
#include "tools/ps_train/model/mlp.h"

namespace emberps::train {

// Each model extends the one before: logistic regression has no factors, a factorization machine has `dim` per id, and
// DeepFM also feeds each field's factors to hidden layers.
struct ModelShape {
  size_t dim = 0;
  size_t fields = 1;
  std::vector<size_t> hidden;

  // A row is a weight, then the factors.
  size_t row_size() const { return 1 + dim; }
};

// What one batch needs of the model's parameters, or their gradients.
struct Parameters {
  // One row for each of the batch's ids.
  std::vector<float> rows;
  Layers layers;
};

// Overwrites `gradients` with the derivative of the batch's weighted loss by each of its outputs.
void LossGradients(const Objective& objective, const Batch& batch, std::span<const float> outputs,
                   std::vector<float>& gradients);

// Computes outputs and gradients. It holds only scratch memory, for one thread.
class Model {
 public:
  explicit Model(ModelShape shape);

  // None without hidden layers.
  Layers InitialLayers() const { return mlp_ ? mlp_->InitialLayers() : Layers(); }
  std::vector<size_t> LayerShape(size_t layer) const { return mlp_ ? mlp_->Shape(layer) : std::vector<size_t>(); }

  // One output per sample, valid until the next call. The batch must not be empty.
  std::span<const float> Forward(const Batch& batch, const Parameters& parameters);

  // After Forward with the same arguments: overwrites `gradients` with the sum over the samples.
  void Backward(const Batch& batch, const Parameters& parameters, std::span<const float> output_gradients,
                Parameters& gradients);

 private:
  void ForwardDeep(Mlp& mlp, const Batch& batch, const Parameters& parameters);
  void BackwardDeep(const Batch& batch, std::span<const float> input_gradients, Parameters& gradients) const;

  ModelShape shape_;
  std::optional<Mlp> mlp_;
  std::vector<float> outputs_;
  // For each sample, the sum of its features' factors.
  std::vector<float> sums_;
  std::vector<float> pairs_;
};

}  // namespace emberps::train
