#include "tools/ps_train/data/id_counts.h"

#include <bit>
#include <limits>

#include "common/status.h"

namespace emberps::train {

absl::StatusOr<IdCounts> IdCounts::Count(const Dataset& dataset, const DataSummary& summary) {
  const double occurrences = static_cast<double>(summary.samples) * summary.features_per_sample;
  IdCounts counts;
  counts.counters_.resize(std::bit_ceil(static_cast<size_t>(std::clamp(2 * occurrences, 0x1p16, 0x1p25))));
  EMBER_ASSIGN_OR_RETURN(const auto reader, dataset.Read(Share{}, /*seed=*/std::nullopt));
  for (Sample sample;;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, reader->Next(sample));
    if (!more) return counts;
    for (const Feature& feature : sample.features) {
      uint16_t& counter = counts.counters_[counts.Place(summary.encoder.Encode(feature).id)];
      if (counter < std::numeric_limits<uint16_t>::max()) ++counter;
    }
  }
}

}  // namespace emberps::train
