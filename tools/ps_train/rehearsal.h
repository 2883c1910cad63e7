#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tools/ps_train/data/batch.h"
#include "tools/ps_train/data/id_counts.h"
#include "tools/ps_train/settings.h"

namespace emberps::train {

// Trains in this process as the servers would, on four fifths of some samples, and scores the other fifth. That takes a
// small part of the time of training on the servers, and gives the same result on every run.
class Rehearsal {
 public:
  static constexpr size_t kParts = 5;

  // Each of the first `folds` fifths is held out in turn. The samples are in random order.
  Rehearsal(std::span<const Sample> samples, const Encoder& encoder, const Objective& objective, size_t batch_size,
            size_t folds);

  // The loss of each held-out batch, after training under `settings`, which have no hidden layers.
  std::vector<double> Run(const Settings& settings) const;

 private:
  struct Step {
    Batch batch;
    // The number of each of the batch's ids, among all ids.
    std::vector<uint32_t> rows;
  };
  class Table;

  void RunFold(const Settings& settings, size_t fold, std::vector<double>& losses) const;

  Objective objective_;
  std::vector<Step> steps_;
  size_t rows_ = 0;
  // For each fold, of the samples that it trains on.
  std::vector<IdCounts> counts_;
};

}  // namespace emberps::train
