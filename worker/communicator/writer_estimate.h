#pragma once

#include <cstdint>

namespace emberps {

// Estimates, for geo_average=writers, how many workers are making the same change to one row. Workers do not exchange
// in step and the servers keep no count, so it goes by how far the others have moved the row. Sizes are squared
// lengths.
class WriterEstimate {
 public:
  // This worker has taken a step on the row.
  void AddStep() { ++steps_; }
  // A fetch has shown a change by other workers.
  void AddOthers(double size) { others_ += size; }

  // Returns what to divide this worker's change by, from 1 to `workers`, and begins the row's next round. A row's first
  // change is divided by `workers`.
  float TakeDivisor(double size, int workers);

  // Whether the last change was divided although no other worker turns out to be changing the row.
  bool DividedInVain(int workers) const;

 private:
  // How far the others move the row, in units of this worker's own change.
  double Ratio() const;

  // These two are halved at each round in which this worker changes the row.
  double own_ = 0;
  double others_ = 0;
  uint32_t steps_ = 0;
  bool guessed_ = false;
};

}  // namespace emberps
