// Fits score = bias + weight[user] on two threads, then reads a weight back as a server for inference would.
//
//   ps_ctl launch --num_servers 2 --num_workers 2 -- ./regression
#include <emberps/hash.h>
#include <emberps/worker.h>

#include <array>
#include <future>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

namespace {

constexpr size_t kUsers = 100;

uint64_t IdOf(size_t user) { return emberps::HashString("user-" + std::to_string(user)); }
float ScoreOf(size_t user) { return static_cast<float>(user % 5); }

// Takes the handle by value: it leaves when this returns, and the other threads go on.
absl::Status Train(emberps::Trainer trainer, const emberps::SparseTable& users, const emberps::DenseTable& bias) {
  std::vector<uint64_t> ids(kUsers);
  for (size_t user = 0; user < kUsers; ++user) ids[user] = IdOf(user);
  std::vector<float> weights(kUsers);
  std::vector<float> errors(kUsers);
  std::array<float, 1> offset{};

  absl::Status status;
  for (int step = 0; step < 50 && status.ok(); ++step) {
    status.Update(trainer.Pull(users, ids, weights));
    status.Update(trainer.Pull(bias, offset));
    if (!status.ok()) break;

    std::array<float, 1> mean_error{};
    for (size_t user = 0; user < kUsers; ++user) {
      errors[user] = offset[0] + weights[user] - ScoreOf(user);
      mean_error[0] += errors[user] / kUsers;
    }

    status.Update(trainer.Push(users, ids, errors));
    status.Update(trainer.Push(bias, mean_error));
    if (status.ok()) status = trainer.Step();
  }
  return status;
}

absl::Status Run() {
  // The servers, the rank and the number of workers come from the environment.
  auto worker = emberps::Worker::Connect({.strategy = emberps::Strategy::Sync()});
  if (!worker.ok()) return worker.status();
  const auto users = worker->OpenSparse({.name = "users", .dim = 1, .optimizer = emberps::SGD{.lr = 0.3}});
  if (!users.ok()) return users.status();
  std::array<float, 1> offset{};
  const auto bias = worker->OpenDense({.name = "bias", .shape = {1}, .optimizer = emberps::SGD{.lr = 0.3}}, offset);
  if (!bias.ok()) return bias.status();

  std::vector<std::future<absl::Status>> threads;
  for (emberps::Trainer& trainer : worker->Trainers(2)) {
    threads.push_back(std::async(std::launch::async, Train, std::move(trainer), *users, *bias));
  }
  absl::Status status;
  for (auto& thread : threads) status.Update(thread.get());
  if (!status.ok()) return status;

  const std::array<uint64_t, 1> ids = {IdOf(3)};
  std::array<float, 1> weight{};
  status.Update(users->Lookup(ids, weight));
  status.Update(bias->Lookup(offset));
  if (!status.ok()) return status;
  if (worker->rank() == 0)
    std::cout << "user-3 scores " << std::fixed << std::setprecision(2) << offset[0] + weight[0] << "\n";
  return worker->Close();
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
