#pragma once

#include <cstdint>
#include <iosfwd>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/ps_train/data/dataset.h"

namespace emberps::train {

// Brings features of any unit to values near 1. A numeric feature becomes the id of its quantile bin, and any other
// value is divided by its id's typical size. Any thread may use it.
class Encoder {
 public:
  // Learns the bins and the sizes from `features`, which come from `samples` samples.
  Encoder(std::span<const Feature> features, size_t samples);

  Feature Encode(Feature feature) const;

  // What it has learned, as words and back. A malformed input fails the stream.
  void Write(std::ostream& out) const;
  static Encoder Read(std::istream& in);

 private:
  // A bin takes the values above one edge, up to and including the next.
  absl::flat_hash_map<uint64_t, std::vector<float>> edges_;
  // Empty if every value was 1.
  absl::flat_hash_map<uint64_t, float> sizes_;
  float size_of_unseen_ = 1;
};

}  // namespace emberps::train
