#include "tools/ps_train/model/model.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace emberps::train {
namespace {

// The loops over factors are short, so `__restrict` matters: it saves a test for overlap before each.

void AddScaled(size_t dim, float scale, const float* __restrict from, float* __restrict to) {
  for (size_t k = 0; k < dim; ++k) to[k] += scale * from[k];
}

// Pairs one feature with all those before it, then adds it to them.
void AddPairs(size_t dim, float value, const float* __restrict factors, float* __restrict sum,
              float* __restrict pairs) {
  for (size_t k = 0; k < dim; ++k) {
    const float scaled = value * factors[k];
    pairs[k] += scaled * sum[k];
    sum[k] += scaled;
  }
}

void AddPairGradient(size_t dim, float delta, float value, const float* __restrict factors, const float* __restrict sum,
                     float* __restrict gradient) {
  for (size_t k = 0; k < dim; ++k) gradient[k] += delta * (sum[k] - value * factors[k]);
}

}  // namespace

void LossGradients(const Objective& objective, const Batch& batch, std::span<const float> outputs,
                   std::vector<float>& gradients) {
  gradients.resize(batch.size());
  for (size_t i = 0; i < batch.size(); ++i) {
    gradients[i] =
        static_cast<float>(batch.weight(i) / objective.mean_weight) * objective.Gradient(outputs[i], batch.label(i));
  }
}

Model::Model(ModelShape shape) : shape_(std::move(shape)), pairs_(shape_.dim) {
  if (!shape_.hidden.empty()) mlp_.emplace(shape_.fields * shape_.dim, shape_.hidden);
}

std::span<const float> Model::Forward(const Batch& batch, const Parameters& parameters) {
  const size_t dim = shape_.dim;
  outputs_.resize(batch.size());
  sums_.assign(batch.size() * dim, 0);
  for (size_t sample = 0; sample < batch.size(); ++sample) {
    float output = parameters.rows[0];
    for (const Batch::Entry& term : batch.terms(sample))
      output += term.value * parameters.rows[term.row * shape_.row_size()];
    std::ranges::fill(pairs_, 0);
    for (const Batch::Entry& entry : batch.entries(sample)) {
      const float* row = &parameters.rows[entry.row * shape_.row_size()];
      output += entry.value * row[0];
      AddPairs(dim, entry.value, row + 1, sums_.data() + sample * dim, pairs_.data());
    }
    outputs_[sample] = std::accumulate(pairs_.begin(), pairs_.end(), output);
  }
  if (mlp_) ForwardDeep(*mlp_, batch, parameters);
  return outputs_;
}

void Model::ForwardDeep(Mlp& mlp, const Batch& batch, const Parameters& parameters) {
  const std::span<float> inputs = mlp.StartBatch(batch.size());
  for (size_t sample = 0; sample < batch.size(); ++sample) {
    for (const Batch::Entry& entry : batch.entries(sample)) {
      AddScaled(shape_.dim, entry.value, &parameters.rows[entry.row * shape_.row_size() + 1],
                &inputs[(sample * shape_.fields + entry.field) * shape_.dim]);
    }
  }
  AddScaled(batch.size(), 1, mlp.Forward(parameters.layers).data(), outputs_.data());
}

void Model::Backward(const Batch& batch, const Parameters& parameters, std::span<const float> output_gradients,
                     Parameters& gradients) {
  const size_t dim = shape_.dim;
  gradients.rows.assign(parameters.rows.size(), 0);
  gradients.layers.resize(parameters.layers.size());
  for (size_t sample = 0; sample < batch.size(); ++sample) {
    gradients.rows[0] += output_gradients[sample];
    for (const Batch::Entry& term : batch.terms(sample))
      gradients.rows[term.row * shape_.row_size()] += output_gradients[sample] * term.value;
    for (const Batch::Entry& entry : batch.entries(sample)) {
      const size_t start = entry.row * shape_.row_size();
      const float delta = output_gradients[sample] * entry.value;
      gradients.rows[start] += delta;
      AddPairGradient(dim, delta, entry.value, parameters.rows.data() + start + 1, sums_.data() + sample * dim,
                      gradients.rows.data() + start + 1);
    }
  }
  if (mlp_) BackwardDeep(batch, mlp_->Backward(parameters.layers, output_gradients, gradients.layers), gradients);
}

void Model::BackwardDeep(const Batch& batch, std::span<const float> input_gradients, Parameters& gradients) const {
  for (size_t sample = 0; sample < batch.size(); ++sample) {
    for (const Batch::Entry& entry : batch.entries(sample)) {
      AddScaled(shape_.dim, entry.value, &input_gradients[(sample * shape_.fields + entry.field) * shape_.dim],
                &gradients.rows[entry.row * shape_.row_size() + 1]);
    }
  }
}

}  // namespace emberps::train
