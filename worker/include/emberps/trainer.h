#pragma once

#include <memory>
#include <span>

#include "absl/status/status.h"
#include "emberps/table.h"

namespace emberps {

// One training thread's handle: pull, compute, push, Step(), in every mode. Use it from one thread at a time. The
// caller owns every buffer and may reuse it when the call returns.
//
// Destroying the handle leaves: the others no longer wait for it, and pushes that it has not stepped are dropped.
class Trainer {
 public:
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Its place among the handles that one call of Worker::Trainers returned.
  int index() const;

  // Reads one row per id. An id that is not stored gives its initializer's value. After an error `rows` holds nothing
  // of use.
  absl::Status Pull(const SparseTable& table, Ids ids, std::span<float> rows);
  // The same for several tables in one round trip.
  absl::Status Pull(std::span<const SparseRead> reads);
  // Reads the worker's copy, which the mode keeps fresh. It makes no request.
  absl::Status Pull(const DenseTable& table, std::span<float> values);

  // Adds gradients to this step's batch, summing those of a repeated id. A push with a NaN or an infinity is refused
  // whole, and training can go on. `counts` matter only to a table that averages, admits or keeps counts.
  absl::Status Push(const SparseTable& table, Ids ids, std::span<const float> gradients, const Counts& counts = {});
  absl::Status Push(const DenseTable& table, std::span<const float> gradients);

  // Hands the batch over, even an empty one. What it waits for depends on the mode.
  absl::Status Step();

 private:
  struct State;
  explicit Trainer(std::unique_ptr<State> state);
  friend class Worker;

  std::unique_ptr<State> state_;
};

}  // namespace emberps
