// Times the steps of a sync job with a sparse table and a dense tower. Rank 0 prints the rate and a checksum of the
// model as JSON. The checksum depends only on the numbers of workers and of steps.
//
//   ps_ctl launch --num_servers 2 --num_workers 4 -- ps_sync_step [STEPS]
#include <charconv>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "emberps/worker.h"
#include "or_exit.h"

namespace emberps {
namespace {

constexpr uint64_t kRows = 1 << 20;
constexpr size_t kDim = 16;
constexpr size_t kSamples = 256;
constexpr size_t kIds = kSamples * 26;
constexpr size_t kDense = 400'000;
constexpr int kWarmupSteps = 20;
constexpr int kDefaultSteps = 100;
// The table is filled, and read back, in blocks of this many rows.
constexpr uint64_t kBlock = 1 << 16;

// A bijection, so that the ids are distinct and spread over 64 bits.
uint64_t IdOf(uint64_t row) { return (row + 1) * 0xa0761d6478bd642f; }

std::vector<uint64_t> IdsOfBlock(uint64_t block) {
  std::vector<uint64_t> ids(kBlock);
  for (uint64_t i = 0; i < kBlock; ++i) ids[i] = IdOf(block * kBlock + i);
  return ids;
}

std::vector<float> InitialTower() {
  std::vector<float> values(kDense);
  for (size_t i = 0; i < kDense; ++i) values[i] = static_cast<float>(i % 1009) / 1009 - 0.5F;
  return values;
}

void Fill(Worker& worker, const SparseTable& table) {
  Trainer trainer = std::move(worker.Trainers(1).front());
  const std::vector<float> gradients(kBlock * kDim, 0.01F);
  for (uint64_t block = 0; block < kRows / kBlock; ++block) {
    if (static_cast<int>(block) % worker.world_size() != worker.rank()) continue;
    OrExit(trainer.Push(table, IdsOfBlock(block), gradients));
    OrExit(trainer.Step());
  }
}

// Replaces values with gradients. These differ between ranks and round when added, so a stale pull, a lost share or a
// sum in another order changes the model. With a constant size, g++ vectorizes the loop at -O2.
template <size_t kSize>
void ToGradients(std::vector<float>& values, int rank, int step) {
  const float scale = 0.3F + 0.07F * static_cast<float>(rank);
  const float offset = 0.013F * (static_cast<float>((step + 3 * rank) % 11) - 4.7F);
  for (float& value : std::span<float, kSize>(values)) value = value * scale + offset;
}

// Returns the seconds that `steps` steps take after the warm-up.
double Train(Worker& worker, const SparseTable& table, const DenseTable& tower, int steps) {
  Trainer trainer = std::move(worker.Trainers(1).front());
  std::mt19937_64 random(worker.rank());
  std::vector<uint64_t> ids(kIds);
  std::vector<float> rows(kIds * kDim);
  std::vector<float> dense(kDense);
  const auto take_steps = [&](int count) {
    for (int step = 0; step < count; ++step) {
      for (uint64_t& id : ids) id = IdOf(random() % kRows);
      OrExit(trainer.Pull(table, ids, rows));
      OrExit(trainer.Pull(tower, dense));
      ToGradients<kIds * kDim>(rows, worker.rank(), step);
      ToGradients<kDense>(dense, worker.rank(), step);
      OrExit(trainer.Push(table, ids, rows));
      OrExit(trainer.Push(tower, dense));
      OrExit(trainer.Step());
    }
    OrExit(worker.Barrier());
  };
  take_steps(kWarmupSteps);
  const auto start = std::chrono::steady_clock::now();
  take_steps(steps);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Covers the tower and every row, touched or not.
uint64_t Checksum(const SparseTable& table, const DenseTable& tower) {
  const auto hash = [](std::span<const float> values) {
    return HashString({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  };
  std::vector<float> values(kDense);
  OrExit(tower.Lookup(values));
  uint64_t checksum = hash(values);
  values.resize(kBlock * kDim);
  for (uint64_t block = 0; block < kRows / kBlock; ++block) {
    OrExit(table.Lookup(IdsOfBlock(block), values));
    checksum = checksum * 31 + hash(values);
  }
  return checksum;
}

absl::StatusOr<int> ParseSteps(int argc, char** argv) {
  if (argc == 1) return kDefaultSteps;
  const std::string_view text = argv[1];
  int steps = 0;
  const char* end = std::from_chars(text.begin(), text.end(), steps).ptr;
  if (argc == 2 && end == text.end() && steps > 0) return steps;
  return absl::InvalidArgumentError("ps_sync_step takes one optional argument, a positive number of steps");
}

void Run(int steps) {
  Worker worker = OrExit(Worker::Connect({.strategy = Strategy::Sync()}));
  // From an accumulator of 0, Adagrad would cancel a wrong divisor of the mean.
  const SparseTable table = OrExit(worker.OpenSparse(
      {.name = "rows", .dim = kDim, .optimizer = Adagrad{.lr = 0.05, .initial_accumulator_value = 0.1}}));
  const DenseTable tower = OrExit(worker.OpenDense({.name = "tower", .shape = {kDense}}, InitialTower()));
  Fill(worker, table);
  OrExit(worker.Barrier());
  const double steps_per_s = steps / Train(worker, table, tower, steps);
  if (worker.rank() == 0) {
    const uint64_t checksum = Checksum(table, tower);
    std::cout << R"({"steps_per_s": )" << steps_per_s << R"(, "samples_per_s": )"
              << steps_per_s * kSamples * worker.world_size() << R"(, "checksum": )" << checksum << "}" << std::endl;
  }
  OrExit(worker.Close());
}

}  // namespace
}  // namespace emberps

int main(int argc, char** argv) { emberps::Run(emberps::OrExit(emberps::ParseSteps(argc, argv))); }
