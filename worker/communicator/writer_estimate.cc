#include "worker/communicator/writer_estimate.h"

#include <algorithm>
#include <cmath>

namespace emberps {
namespace {

// A worker that takes this many steps on a row has corrected all of its error, as has every other worker. Their sum
// would overshoot before the ratio could show it.
constexpr double kSaturatingSteps = 64;

// Another writer moves a row by at least 1 / workers of its change. Far less than that is the rounding of a 16-bit
// table.
constexpr double kRounding = 0.1;

}  // namespace

double WriterEstimate::Ratio() const { return std::sqrt(others_ / own_); }

float WriterEstimate::TakeDivisor(double size, int workers) {
  guessed_ = own_ == 0;
  double writers = workers;
  if (!guessed_) {
    const double shared = std::min(1.0, Ratio() * workers);
    const double saturation = (std::max(steps_, 1U) - 1) / kSaturatingSteps;
    writers = std::min(writers, 1 + Ratio() + shared * saturation * (workers - 1));
  }
  own_ = own_ / 2 + size;
  others_ /= 2;
  steps_ = 0;
  return static_cast<float>(writers);
}

bool WriterEstimate::DividedInVain(int workers) const {
  return guessed_ && workers > 1 && own_ > 0 && Ratio() * workers < kRounding;
}

}  // namespace emberps
