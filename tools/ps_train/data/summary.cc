#include "tools/ps_train/data/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "common/status.h"

namespace emberps::train {
namespace {

Objective FitObjective(const std::vector<float>& labels, Loss loss) {
  const auto count = static_cast<double>(labels.size());
  const double sum = std::accumulate(labels.begin(), labels.end(), 0.0);
  if (loss == Loss::kLogistic) return {.loss = loss, .offset = std::log((sum + 1) / (count - sum + 1))};
  const double mean = sum / count;
  double squares = 0;
  for (const float label : labels) squares += (label - mean) * (label - mean);
  return {.loss = loss, .offset = mean, .scale = squares > 0 ? std::sqrt(squares / count) : 1};
}

}  // namespace

absl::StatusOr<DataSummary> Summarize(const Dataset& dataset, Loss loss) {
  constexpr size_t kMostValues = size_t{1} << 20;
  EMBER_ASSIGN_OR_RETURN(const auto reader, dataset.Read(Share{}, /*seed=*/0));
  std::vector<Feature> features;
  std::vector<float> labels;
  for (Sample sample; features.size() + labels.size() < kMostValues;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, reader->Next(sample));
    if (!more) break;
    features.insert(features.end(), sample.features.begin(), sample.features.end());
    labels.push_back(sample.label);
  }
  if (labels.empty()) return absl::InvalidArgumentError("there are no samples to train on");
  return DataSummary{.samples = reader->EstimatedSize(),
                     .features_per_sample = static_cast<double>(features.size()) / static_cast<double>(labels.size()),
                     .labels_vary = std::ranges::min(labels) != std::ranges::max(labels),
                     .objective = FitObjective(labels, loss),
                     .encoder = Encoder(features, labels.size())};
}

}  // namespace emberps::train
