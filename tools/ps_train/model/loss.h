#pragma once

#include <algorithm>
#include <cmath>

namespace emberps::train {

enum class Loss { kLogistic, kSquared };

inline const char* LossName(Loss loss) { return loss == Loss::kLogistic ? "logistic" : "squared"; }

inline double Sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

inline double LogLoss(double logit, double label) {
  return std::max(logit, 0.0) - logit * label + std::log1p(std::exp(-std::abs(logit)));
}

// Ties a model's output to the labels. An output of 0 predicts the average label, and 1 is a typical distance from it,
// so the same settings suit rare clicks, ratings and prices.
struct Objective {
  Loss loss = Loss::kLogistic;
  double offset = 0;
  double scale = 1;
  // Samples' weights count relative to this.
  double mean_weight = 1;

  // A logit, or a value in the labels' units.
  double Predict(float output) const { return offset + scale * output; }

  // The log loss, or half the squared error in units of `scale`.
  double LossOf(float output, float label) const {
    const double error = (Predict(output) - label) / scale;
    return loss == Loss::kLogistic ? LogLoss(Predict(output), label) : error * error / 2;
  }

  // Its derivative by `output`.
  float Gradient(float output, float label) const {
    const double prediction = Predict(output);
    return static_cast<float>(loss == Loss::kLogistic ? Sigmoid(prediction) - label : (prediction - label) / scale);
  }
};

}  // namespace emberps::train
