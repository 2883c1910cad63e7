#include "tools/ps_train/staleness.h"

#include <cmath>

namespace emberps::train {
namespace {

// The loss's curvature over the deviation of its gradient, for balanced labels and a model that has learned little.
double Stiffness(Loss loss) { return loss == Loss::kLogistic ? 0.5 : 1; }

}  // namespace

StalenessLimit::StalenessLimit(Loss loss, double lr, int threads) : scale_(Stiffness(loss) * lr * threads) {}

// An id in n of B samples takes n times the common error as its gradient. Adagrad divides that by the root of its
// n / B * job_samples earlier occurrences, and the change reaches n / B of the outputs.
bool StalenessLimit::AddStep(std::span<const uint32_t> occurrences, uint64_t batch_size, uint64_t job_samples) {
  const auto samples = static_cast<double>(batch_size);
  double effect = samples * std::sqrt(samples);  // The bias is in every sample.
  for (const uint32_t count : occurrences) effect += count * std::sqrt(count);
  const double step = scale_ * effect / std::sqrt(samples * static_cast<double>(job_samples));
  in_flight_ += step;
  // The wait comes at the step that is nearest to 1. Going on until 1 is passed could reach 2, where swings never fade.
  if (in_flight_ + step / 2 < 1) return false;
  in_flight_ = 0;
  return true;
}

}  // namespace emberps::train
