#include "tools/ps_train/data/click_log.h"

#include <array>
#include <cmath>

namespace emberps::train {
namespace {

// Users, adverts, sites, advertisers, hours and devices.
constexpr std::array<size_t, ClickLog::kFields> kValues = {3000, 1000, 300, 100, 24, 6};
constexpr size_t kRank = 2;
constexpr double kBias = -1.5;
constexpr double kLargestWeight = 0.8;
constexpr double kLargestFactor = 0.7;

// Uniform on [0, 1), and independent for each pair of arguments.
double Fraction(uint64_t stream, uint64_t position) {
  return static_cast<double>(FeatureId(stream, position) >> 11) * 0x1p-53;
}

}  // namespace

ClickLog::ClickLog(uint64_t first, uint64_t size) : first_(first), size_(size), hidden_(kFields) {
  for (size_t field = 0; field < kFields; ++field) {
    for (size_t i = 0; i < kValues[field] * (1 + kRank); ++i) {
      const double largest = i % (1 + kRank) == 0 ? kLargestWeight : kLargestFactor;
      hidden_[field].push_back(static_cast<float>(largest * (2 * Fraction(~field, i) - 1)));
    }
  }
}

double ClickLog::Draw(uint64_t position, Sample& sample) const {
  const uint64_t number = first_ + position;
  sample.features.clear();
  double logit = kBias;
  std::array<double, kRank> earlier_factors = {};
  for (size_t field = 0; field < kFields; ++field) {
    // The cube makes a few values popular and most of them rare.
    const double draw = Fraction(field, number);
    const auto value = static_cast<size_t>(draw * draw * draw * static_cast<double>(kValues[field]));
    sample.features.push_back({.id = FeatureId(field, value), .field = static_cast<uint8_t>(field)});
    const float* row = &hidden_[field][value * (1 + kRank)];
    logit += row[0];
    for (size_t k = 0; k < kRank; ++k) {
      logit += earlier_factors[k] * row[1 + k];
      earlier_factors[k] += row[1 + k];
    }
  }
  sample.label = Fraction(kFields, number) < Sigmoid(logit) ? 1 : 0;
  return logit;
}

Score ClickLog::BestScore() const {
  Metrics metrics(Loss::kLogistic);
  Sample sample;
  for (uint64_t position = 0; position < size_; ++position) {
    const double logit = Draw(position, sample);
    metrics.Add(logit, sample.label);
  }
  return metrics.Compute();
}

class ClickLog::Reader : public SampleReader {
 public:
  Reader(const ClickLog& log, Share share) : log_(log), share_(share), next_(share.index) {}

  absl::StatusOr<bool> Next(Sample& sample) override {
    if (next_ >= log_.size_) return false;
    log_.Draw(next_, sample);
    next_ += share_.count;
    return true;
  }

  uint64_t EstimatedSize() const override { return (log_.size_ + share_.count - 1 - share_.index) / share_.count; }

 private:
  const ClickLog& log_;
  Share share_;
  uint64_t next_;
};

// The samples are independent, so their order is random already.
absl::StatusOr<std::unique_ptr<SampleReader>> ClickLog::Read(Share share, std::optional<uint64_t> /*seed*/) const {
  return std::make_unique<Reader>(*this, share);
}

}  // namespace emberps::train
