#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace emberps::train {

// One array per layer, of shape {outputs, inputs + 1} in row-major order. The last column holds the biases.
using Layers = std::vector<std::vector<float>>;

// Fully connected layers with ReLU between them and one output. It holds only scratch memory, for one thread.
class Mlp {
 public:
  Mlp(size_t inputs, std::span<const size_t> hidden);

  std::vector<size_t> Shape(size_t layer) const { return {widths_[layer + 1], widths_[layer] + 1}; }

  // Random, but the same on every call. The last layer is zero, so the output starts at 0.
  Layers InitialLayers() const;

  // Zeroed inputs for a batch, sample after sample, for the caller to fill.
  std::span<float> StartBatch(size_t samples);

  // One output per sample.
  std::span<const float> Forward(const Layers& layers);

  // After Forward: overwrites `gradients`, which has the shape of `layers`, and returns the inputs' gradients.
  std::span<const float> Backward(const Layers& layers, std::span<const float> output_gradients, Layers& gradients);

 private:
  std::vector<size_t> widths_;
  size_t samples_ = 0;
  // What enters each layer, then the output; and the gradient of each.
  std::vector<std::vector<float>> activations_;
  std::vector<std::vector<float>> deltas_;
};

}  // namespace emberps::train
