#include "tools/ps_train/model/penalty.h"

#include <algorithm>
#include <cmath>

namespace emberps::train {
namespace {

// Leaves tiny values alone. They would shrink into subnormal numbers, whose arithmetic is many times slower.
float Excess(float value) {
  constexpr float kTiny = 1e-4F;
  return value - std::min(std::max(value, -kTiny), kTiny);
}

}  // namespace

void Penalty::Apply(const Batch& batch, const IdCounts& counts, const Layers& initial_layers,
                    const Parameters& parameters, Parameters& gradients) const {
  if (weights == 0) return;
  const size_t row_size = parameters.rows.size() / batch.ids().size();
  for (size_t row = 1; row < batch.ids().size(); ++row) {
    const float count = counts.Of(batch.ids()[row]);
    const float part = static_cast<float>(batch.occurrences()[row]) / count;
    const float* values = &parameters.rows[row * row_size];
    float* gradient = &gradients.rows[row * row_size];
    gradient[0] += part * weights * values[0];
    const float trust = count * count / (count * count + rare_count * rare_count);
    const float rate = part * factors * std::sqrt(count);
    for (size_t k = 1; k < row_size; ++k) gradient[k] = trust * gradient[k] + rate * Excess(values[k]);
  }
  const float rate = layers * static_cast<float>(batch.size());
  for (size_t layer = 0; layer < initial_layers.size(); ++layer) {
    for (size_t i = 0; i < initial_layers[layer].size(); ++i) {
      gradients.layers[layer][i] += rate * Excess(parameters.layers[layer][i] - initial_layers[layer][i]);
    }
  }
}

}  // namespace emberps::train
