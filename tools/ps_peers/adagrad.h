#pragma once

#include <cmath>
#include <cstddef>

namespace emberps::peers {

// What every weight and accumulator starts as.
inline constexpr float kInitialValue = 0.1F;

// `row` holds `dim` weights, then their accumulators.
inline void ApplyAdagrad(size_t dim, const float* __restrict gradient, float* __restrict row) {
  constexpr float kLr = 0.05F;
  constexpr float kEpsilon = 1e-10F;
  for (size_t k = 0; k < dim; ++k) {
    const float squares = row[dim + k] + gradient[k] * gradient[k];
    row[dim + k] = squares;
    row[k] -= kLr * gradient[k] / (std::sqrt(squares) + kEpsilon);
  }
}

}  // namespace emberps::peers
