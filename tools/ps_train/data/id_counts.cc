#include "tools/ps_train/data/id_counts.h"

#include <bit>
#include <limits>

#include "common/status.h"

namespace emberps::train {

namespace {

uint16_t Saturated(float count) {
  return static_cast<uint16_t>(std::min<float>(count, std::numeric_limits<uint16_t>::max()));
}

}  // namespace

IdCounts::IdCounts(double occurrences)
    : counters_(std::bit_ceil(static_cast<size_t>(std::clamp(2 * occurrences, 0x1p16, 0x1p25)))) {}

absl::StatusOr<IdCounts> IdCounts::Count(const Dataset& dataset, const DataSummary& summary, Share share) {
  constexpr size_t kBatchSize = 64;
  IdCounts counts(static_cast<double>(summary.samples) * summary.features_per_sample);
  EMBER_ASSIGN_OR_RETURN(const auto reader, dataset.Read(share, /*seed=*/std::nullopt));
  for (Batch batch;; counts.Add(batch)) {
    EMBER_RETURN_IF_ERROR(batch.Fill(*reader, summary.encoder, kBatchSize));
    if (batch.size() == 0) return counts;
  }
}

void IdCounts::Add(const Batch& batch) {
  for (size_t row = 1; row < batch.ids().size(); ++row) {
    uint16_t& counter = counters_[Place(batch.ids()[row])];
    counter = Saturated(static_cast<float>(counter + batch.occurrences()[row]));
  }
}

void IdCounts::GetUsed(std::vector<uint64_t>& indices, std::vector<float>& counts) const {
  for (size_t index = 0; index < counters_.size(); ++index) {
    if (counters_[index] == 0) continue;
    indices.push_back(index);
    counts.push_back(counters_[index]);
  }
}

void IdCounts::Set(std::span<const uint64_t> indices, std::span<const float> counts) {
  for (size_t i = 0; i < indices.size(); ++i) counters_[indices[i]] = Saturated(counts[i]);
}

}  // namespace emberps::train
