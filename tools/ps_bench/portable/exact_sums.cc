// Trains with SGD on small integers, and fails unless every weight is exactly what docs/training.md promises. The
// number of workers must be a power of two, at most 8, so that nothing is rounded.
//
//   EMBERPS_MODE=geo ps_ctl launch --num_servers 2 --num_workers 4 -- ps_exact_sums
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "emberps/worker.h"
#include "or_exit.h"

namespace emberps {
namespace {

// Both tables have this many weights, which takes several messages.
constexpr size_t kWeights = 400'000;
constexpr size_t kDim = 8;
constexpr int kEpochs = 3;
constexpr int kStepsPerEpoch = 4;

float Gradient(size_t weight, int rank, int epoch, int step) {
  return static_cast<float>(1 + (weight * (2 * rank + 1) + 7 * epoch + step) % 101);
}

struct Expected {
  // On the servers.
  std::vector<float> stored;
  // In this worker's pulls. In GEO these include the part of its own change that it has yet to send.
  std::vector<float> pulled;
};

Expected ExpectedAfter(int epochs, const Worker& worker) {
  const bool geo = worker.mode() == "geo";
  const auto divisor = static_cast<float>(geo || worker.mode() == "sync" ? worker.world_size() : 1);
  Expected expected{std::vector<float>(kWeights), std::vector<float>(kWeights)};
  for (size_t i = 0; i < kWeights; ++i) {
    for (int rank = 0; rank < worker.world_size(); ++rank) {
      float change = 0;
      for (int epoch = 0; epoch < epochs; ++epoch) {
        for (int step = 0; step < kStepsPerEpoch; ++step) change -= Gradient(i, rank, epoch, step);
        expected.stored[i] += change / divisor;
        change = geo ? change - change / divisor : 0;
      }
      if (rank == worker.rank()) expected.pulled[i] = change;
    }
    expected.pulled[i] += expected.stored[i];
  }
  return expected;
}

absl::Status Compare(const std::string& what, const std::vector<float>& actual, const std::vector<float>& expected) {
  for (size_t i = 0; i < kWeights; ++i) {
    if (actual[i] == expected[i]) continue;
    return absl::DataLossError("weight " + std::to_string(i) + " of " + what + " is " + std::to_string(actual[i]) +
                               ", not " + std::to_string(expected[i]));
  }
  return absl::OkStatus();
}

void Run() {
  Options options;
  // GEO then trades changes only at the barriers, and its result does not depend on timing.
  OrExit(options.strategy.Set("geo_steps", int64_t{kEpochs * kStepsPerEpoch + 1}));
  Worker worker = OrExit(Worker::Connect(options));
  std::vector<float> values(kWeights);
  const SparseTable sparse =
      OrExit(worker.OpenSparse({.name = "sparse", .dim = kDim, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}}));
  const DenseTable dense =
      OrExit(worker.OpenDense({.name = "dense", .shape = {kWeights}, .optimizer = SGD{.lr = 1}}, values));
  std::vector<uint64_t> ids(kWeights / kDim);
  std::iota(ids.begin(), ids.end(), 0);
  Trainer trainer = std::move(worker.Trainers(1).front());

  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    for (int step = 0; step < kStepsPerEpoch; ++step) {
      for (size_t i = 0; i < kWeights; ++i) values[i] = Gradient(i, worker.rank(), epoch, step);
      OrExit(trainer.Push(sparse, ids, values));
      OrExit(trainer.Push(dense, values));
      OrExit(trainer.Step());
    }
    OrExit(worker.Barrier());
    const Expected expected = ExpectedAfter(epoch + 1, worker);
    OrExit(sparse.Lookup(ids, values));
    OrExit(Compare("the sparse lookup", values, expected.stored));
    OrExit(dense.Lookup(values));
    OrExit(Compare("the dense lookup", values, expected.stored));
    OrExit(trainer.Pull(sparse, ids, values));
    OrExit(Compare("the sparse pull", values, expected.pulled));
    OrExit(trainer.Pull(dense, values));
    OrExit(Compare("the dense pull", values, expected.pulled));
    // No worker may begin the next epoch while another still reads.
    OrExit(worker.Barrier());
  }
  OrExit(worker.Close());
}

}  // namespace
}  // namespace emberps

int main() { emberps::Run(); }
