#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/model/metrics.h"

namespace emberps::train {

// Made-up clicks, drawn from a hidden factorization machine that is the same in every log. A sample is a function of
// its number, so every worker sees the same log and none has to store it.
class ClickLog : public Dataset {
 public:
  static constexpr size_t kFields = 6;

  // The samples numbered from `first`.
  ClickLog(uint64_t first, uint64_t size);

  absl::StatusOr<std::unique_ptr<SampleReader>> Read(Share share, std::optional<uint64_t> seed) const override;

  // The hidden model's score on this log. Clicks are random, so no model can expect a better one.
  Score BestScore() const;

 private:
  class Reader;

  // Returns the hidden model's logit.
  double Draw(uint64_t position, Sample& sample) const;

  uint64_t first_;
  uint64_t size_;
  // For each field, a weight and the factors of each of its values.
  std::vector<std::vector<float>> hidden_;
};

}  // namespace emberps::train
