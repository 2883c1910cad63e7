#include "tools/ps_train/data/summary.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "common/status.h"

namespace emberps::train {
namespace {

Objective FitObjective(const std::vector<Sample>& samples, Loss loss) {
  const auto count = static_cast<double>(samples.size());
  double weights = 0;
  for (const Sample& sample : samples) weights += sample.weight;
  Objective objective = {.loss = loss, .mean_weight = weights > 0 ? weights / count : 1};
  double sum = 0;
  for (const Sample& sample : samples) sum += sample.weight / objective.mean_weight * sample.label;
  objective.offset = loss == Loss::kLogistic ? std::log((sum + 1) / (count - sum + 1)) : sum / count;
  double squares = 0;
  for (const Sample& sample : samples) {
    squares +=
        sample.weight / objective.mean_weight * (sample.label - objective.offset) * (sample.label - objective.offset);
  }
  if (loss == Loss::kSquared && squares > 0) objective.scale = std::sqrt(squares / count);
  return objective;
}

}  // namespace

absl::StatusOr<DataSummary> Summarize(const Dataset& dataset, Loss loss) {
  constexpr size_t kMostValues = size_t{1} << 20;
  EMBER_ASSIGN_OR_RETURN(const auto reader, dataset.Read(Share{}, /*seed=*/0));
  std::vector<Feature> features;
  std::vector<Sample> drawn;
  for (Sample sample; features.size() + drawn.size() < kMostValues;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, reader->Next(sample));
    if (!more) break;
    features.insert(features.end(), sample.features.begin(), sample.features.end());
    drawn.push_back(sample);
  }
  if (drawn.empty()) return absl::InvalidArgumentError("there are no samples to train on");
  DataSummary summary = {
      .samples = reader->EstimatedSize(),
      .features_per_sample = static_cast<double>(features.size()) / static_cast<double>(drawn.size()),
      .labels_vary = std::ranges::any_of(drawn, [&](const Sample& each) { return each.label != drawn[0].label; }),
      .objective = FitObjective(drawn, loss),
      .encoder = Encoder(features, drawn.size())};
  summary.drawn = std::move(drawn);
  return summary;
}

}  // namespace emberps::train
