#pragma once

#include <cstdint>
#include <iosfwd>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/ps_train/data/dataset.h"

namespace emberps::train {

// Brings features of any unit to values near 1. A numeric feature becomes the id of its quantile bin and a linear term,
// and any other value is divided by its id's typical size. Any thread may use it.
class Encoder {
 public:
  // How much some kinds of features count. A lower value restrains their weights, and slows their learning.
  struct Emphasis {
    // The value of a bin. What the bins do not explain is left to the linear terms.
    float bins = 1;
    // A factor for the ids that most samples have. Many of them together move every output at once, which forces
    // Adagrad's steps down for all.
    float frequent = 1;

    bool operator==(const Emphasis&) const = default;
  };

  // Learns the bins and the sizes from `features`, which come from `samples` samples.
  Encoder(std::span<const Feature> features, size_t samples);

  // A value of 0 means that the feature is left out.
  Feature Encode(Feature feature) const;
  // False if Encode would return it as it is, as it does most categories.
  bool Changes(const Feature& feature) const { return feature.numeric || feature.value != 1 || !sizes_.empty(); }
  // The value of a numeric feature's linear term, which has the feature's own id. It is 0 if there is none.
  float Standardize(const Feature& feature) const;

  // A copy with this emphasis. The encoder must come straight from the constructor.
  Encoder With(Emphasis emphasis) const;
  // How many frequent ids a sample has, on average.
  double frequent_per_sample() const { return frequent_per_sample_; }
  bool has_bins() const { return !edges_.empty(); }

  // Write what it has learned as text, and read that back. A malformed input fails the stream.
  void Write(std::ostream& out) const;
  static Encoder Read(std::istream& in, int version);

 private:
  struct Spread {
    float mean = 0;
    float deviation = 1;
    // In deviations. An outlier beyond those of the training data counts as this far.
    float limit = 0;
  };

  // A bin takes the values above one edge, up to and including the next.
  absl::flat_hash_map<uint64_t, std::vector<float>> edges_;
  absl::flat_hash_map<uint64_t, Spread> spreads_;
  float bin_value_ = 1;
  // Whether an amount that has no edges gets a bin for each quarter of an octave. Version 1 gave it one for all.
  bool bins_unseen_ = true;
  // Write leaves these two out.
  std::vector<uint64_t> frequent_;
  double frequent_per_sample_ = 0;
  // Empty if every value was 1.
  absl::flat_hash_map<uint64_t, float> sizes_;
  float size_of_unseen_ = 1;
};

}  // namespace emberps::train
