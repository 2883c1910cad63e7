#include "tools/ps_train/model/mlp.h"

#include <Eigen/Core>
#include <cmath>
#include <random>

namespace emberps::train {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::Map<const Matrix> View(const std::vector<float>& values, size_t rows) {
  return {values.data(), static_cast<Eigen::Index>(rows), static_cast<Eigen::Index>(values.size() / rows)};
}

Eigen::Map<Matrix> Resized(std::vector<float>& values, size_t rows, size_t columns) {
  values.resize(rows * columns);
  return {values.data(), static_cast<Eigen::Index>(rows), static_cast<Eigen::Index>(columns)};
}

}  // namespace

Mlp::Mlp(size_t inputs, std::span<const size_t> hidden) : widths_{inputs} {
  widths_.insert(widths_.end(), hidden.begin(), hidden.end());
  widths_.push_back(1);
  activations_.resize(widths_.size());
  deltas_.resize(widths_.size());
}

Layers Mlp::InitialLayers() const {
  std::mt19937 random(widths_[0]);
  Layers layers;
  for (size_t layer = 0; layer + 1 < widths_.size(); ++layer) {
    const size_t inputs = widths_[layer];
    std::vector<float>& values = layers.emplace_back(widths_[layer + 1] * (inputs + 1));
    if (layer + 2 == widths_.size()) break;
    // He's variance, which keeps the size of the activations through a ReLU.
    std::normal_distribution<float> weight(0, std::sqrt(2 / static_cast<float>(inputs)));
    for (size_t i = 0; i < values.size(); ++i) {
      if (i % (inputs + 1) != inputs) values[i] = weight(random);
    }
  }
  return layers;
}

std::span<float> Mlp::StartBatch(size_t samples) {
  samples_ = samples;
  activations_[0].assign(samples * widths_[0], 0);
  return activations_[0];
}

std::span<const float> Mlp::Forward(const Layers& layers) {
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const auto input = View(activations_[layer], samples_);
    const auto weights = View(layers[layer], widths_[layer + 1]);
    auto output = Resized(activations_[layer + 1], samples_, widths_[layer + 1]);
    output.noalias() = input * weights.leftCols(input.cols()).transpose();
    output.rowwise() += weights.col(input.cols()).transpose();
    if (layer + 1 < layers.size()) output = output.cwiseMax(0.0F);
  }
  return activations_.back();
}

std::span<const float> Mlp::Backward(const Layers& layers, std::span<const float> output_gradients, Layers& gradients) {
  deltas_.back().assign(output_gradients.begin(), output_gradients.end());
  for (size_t layer = layers.size(); layer-- > 0;) {
    const auto input = View(activations_[layer], samples_);
    const auto weights = View(layers[layer], widths_[layer + 1]);
    const auto delta = View(deltas_[layer + 1], samples_);
    auto gradient = Resized(gradients[layer], widths_[layer + 1], widths_[layer] + 1);
    gradient.leftCols(input.cols()).noalias() = delta.transpose() * input;
    gradient.col(input.cols()) = delta.colwise().sum().transpose();
    auto input_delta = Resized(deltas_[layer], samples_, widths_[layer]);
    input_delta.noalias() = delta * weights.leftCols(input.cols());
    if (layer > 0) input_delta = (input.array() > 0).select(input_delta, 0.0F);
  }
  return deltas_[0];
}

}  // namespace emberps::train
