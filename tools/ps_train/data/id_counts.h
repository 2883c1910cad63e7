#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ps_train/data/batch.h"
#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/data/summary.h"

namespace emberps::train {

// How often each encoded id occurs in the training data, in at most 64 MiB. Counts stop at 65535, and ids that share a
// counter get their sum.
class IdCounts {
 public:
  // Every id counts as occurring once.
  IdCounts() = default;

  // With room for so many occurrences, and none counted.
  explicit IdCounts(double occurrences);

  // Makes one pass over one share of the dataset.
  static absl::StatusOr<IdCounts> Count(const Dataset& dataset, const DataSummary& summary, Share share = {});

  void Add(const Batch& batch);

  // For adding up the counts of several shares: the counters that are in use, and replacing their values.
  void GetUsed(std::vector<uint64_t>& indices, std::vector<float>& counts) const;
  void Set(std::span<const uint64_t> indices, std::span<const float> counts);

  // At least 1.
  float Of(uint64_t id) const { return std::max<float>(1, counters_[Place(id)]); }

 private:
  // Ids are hashes already.
  size_t Place(uint64_t id) const { return id & (counters_.size() - 1); }

  std::vector<uint16_t> counters_ = {0};
};

}  // namespace emberps::train
