// A worker that trains with SGD until the file STOP exists, and writes a dot for each epoch that the whole job has
// finished. ../rolling_upgrade_test.py has the model of what it leaves on the servers.
//
//   train_until_stopped STOP
#include <emberps/worker.h>

#include <cstdint>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <vector>

#include "../../../tools/ps_bench/portable/or_exit.h"

namespace emberps {
namespace {

constexpr size_t kWeights = 16'384;
constexpr size_t kDim = 8;
constexpr int kStepsPerEpoch = 8;

int Pattern(size_t weight, int rank, int step) {
  return step < 0 ? 0 : static_cast<int>(1 + (weight * (rank + 2) + step) % 13);
}

// GEO sends a share of a worker's change and keeps the rest for the next round. The second term cancels that rest, so
// that every sum stays a whole number however long the job runs.
float Gradient(size_t weight, int rank, int world_size, int step) {
  return static_cast<float>(world_size * Pattern(weight, rank, step) -
                            (world_size - 1) * Pattern(weight, rank, step - kStepsPerEpoch));
}

void Run(const std::filesystem::path& stop) {
  // No run has so many steps. GEO then trades changes only between epochs, and its result does not depend on timing.
  Options options;
  OrExit(options.strategy.Set("geo_steps", int64_t{1'000'000}));
  Worker worker = OrExit(Worker::Connect(options));
  std::vector<float> values(kWeights);
  const SparseTable sparse =
      OrExit(worker.OpenSparse({.name = "sparse", .dim = kDim, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}}));
  const DenseTable dense =
      OrExit(worker.OpenDense({.name = "dense", .shape = {kWeights}, .optimizer = SGD{.lr = 1}}, values));
  std::vector<uint64_t> ids(kWeights / kDim);
  std::iota(ids.begin(), ids.end(), 0);
  Trainer trainer = std::move(worker.Trainers(1).front());

  int step = 0;
  for (bool stopped = false; !stopped;) {
    for (const int end = step + kStepsPerEpoch; step < end; ++step) {
      OrExit(trainer.Pull(sparse, ids, values));
      for (size_t i = 0; i < kWeights; ++i) values[i] = Gradient(i, worker.rank(), worker.world_size(), step);
      OrExit(trainer.Push(sparse, ids, values));
      OrExit(trainer.Push(dense, values));
      OrExit(trainer.Step());
    }
    // The sum flushes, and has every worker stop after the same epoch.
    stopped = OrExit(worker.Sum(std::vector{std::filesystem::exists(stop) ? 1.0 : 0.0}))[0] > 0;
    std::cout << '.' << std::flush;
  }
  OrExit(worker.Close());
}

}  // namespace
}  // namespace emberps

int main(int argc, char** argv) {
  if (argc != 2) emberps::OrExit(absl::InvalidArgumentError("train_until_stopped takes the path of its stop file"));
  emberps::Run(argv[1]);
}
