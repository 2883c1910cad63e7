// What training reads, wherever it comes from.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/hashing.h"

namespace emberps::train {

// DeepFM's input has one embedding a field, so data with more fields than this shares them.
inline constexpr size_t kMaxFields = 128;

struct Feature {
  uint64_t id = 0;
  float value = 1;
  uint16_t field = 0;
  // A measurement, which the encoder replaces by the bin that `value` falls into.
  bool numeric = false;
};

// The id of `key` within one column or slot, which `scope` stands for.
constexpr uint64_t FeatureId(uint64_t scope, uint64_t key) { return HashId(HashId(scope) + key); }

struct Sample {
  // 0 or 1 under the logistic loss.
  float label = 0;
  std::vector<Feature> features;
};

// The samples whose position leaves the remainder `index` when divided by `count`.
struct Share {
  uint64_t index = 0;
  uint64_t count = 1;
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
