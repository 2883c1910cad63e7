#pragma once

#include <cstdint>
#include <span>

#include "tools/ps_train/model/loss.h"

namespace emberps::train {

// Tells one async training thread when to wait for its pushes.
//
// Until a push is applied, later batches see the error that it corrects, and correct it again. Once the steps in flight
// add up to more than that error the model swings, and its score depends on how fast the servers happen to be. A step
// is large while Adagrad is young and the batch's ids are frequent, so the waits are many at first and then thin out.
// Only the ids' weights are reckoned with, and each thread always has one step in flight.
class StalenessLimit {
 public:
  // `lr` is Adagrad's, and `threads` counts those of all workers.
  StalenessLimit(Loss loss, double lr, int threads);

  // Counts one step, given how often each id but the bias occurred in it, and the samples that the job has trained on,
  // these included. True if the caller must now flush.
  bool AddStep(std::span<const uint32_t> occurrences, uint64_t batch_size, uint64_t job_samples);

 private:
  const double scale_;
  // The share of an error common to all samples that the job's unapplied steps may correct.
  double in_flight_ = 0;
};

}  // namespace emberps::train
