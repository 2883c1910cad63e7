// What training reads, wherever it comes from.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/hashing.h"

namespace emberps::train {

// DeepFM's input has one embedding per field, so data with more fields than this shares them.
inline constexpr size_t kMaxFields = 128;

// The column of a feature that has none, or one beyond those that can be numbered.
inline constexpr uint16_t kNoColumn = UINT16_MAX;
constexpr uint16_t ColumnNumber(uint64_t column) {
  return static_cast<uint16_t>(std::min<uint64_t>(column, kNoColumn));
}

struct Feature {
  uint64_t id = 0;
  float value = 1;
  uint8_t field = 0;
  // A measurement, which the encoder replaces by the bin that `value` falls into.
  bool numeric = false;
  // Where it came from, for messages: a table's column, a slot, or a field of libffm.
  uint16_t column = kNoColumn;
};

// The id of `key` within one column or slot, which `scope` stands for.
constexpr uint64_t FeatureId(uint64_t scope, uint64_t key) { return HashId(HashId(scope) + key); }

struct Sample {
  // 0 or 1 under the logistic loss.
  float label = 0;
  std::vector<Feature> features;
  // How much it counts in the loss and in the score.
  float weight = 1;
};

// One of `count` equal parts of the samples. Workers need not agree on their number of threads: among W workers, thread
// t of worker w has the index w + W * t, and a worker's threads together have the share {w, W}.
struct Share {
  uint64_t index = 0;
  uint64_t count = 1;
  uint64_t threads = 1;
};

// One pass over one share, for one thread.
class SampleReader {
 public:
  virtual ~SampleReader() = default;

  // Overwrites `sample`, reusing its memory. False at the end.
  virtual absl::StatusOr<bool> Next(Sample& sample) = 0;

  // About how many samples the whole pass holds. Known after the first call of Next.
  virtual uint64_t EstimatedSize() const = 0;
};

// Any thread may start a pass. The dataset must outlive its readers.
class Dataset {
 public:
  virtual ~Dataset() = default;

  // With a seed the samples are shuffled, the same way for the same seed.
  virtual absl::StatusOr<std::unique_ptr<SampleReader>> Read(Share share, std::optional<uint64_t> seed) const = 0;
};

}  // namespace emberps::train
