#include "tools/ps_train/passes.h"

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/status.h"
#include "tools/ps_train/staleness.h"

namespace emberps::train {
namespace {

absl::Status CheckConverging(std::span<const float> outputs) {
  // Useful outputs are near 1, and those beyond this would soon overflow a gradient.
  constexpr float kLargest = 1e12F;
  if (std::ranges::all_of(outputs, [](float output) { return std::abs(output) < kLargest; })) return absl::OkStatus();
  return absl::OutOfRangeError("training diverged; lower --lr");
}

}  // namespace

absl::StatusOr<uint64_t> Passes::Train(int epoch, Progress& progress) {
  // This also replaces the rate that a checkpoint has brought.
  EMBER_RETURN_IF_ERROR(store_.rows().SetLearningRate(settings_.RateOf(epoch)));
  std::vector<Trainer> trainers = worker_.Trainers();
  threads_ = static_cast<int>(trainers.size());
  trained_ = 0;
  EMBER_RETURN_IF_ERROR(
      OnEachThread([&](int thread) { return TrainShare(std::move(trainers[thread]), epoch, progress); }));
  return trained_.load();
}

absl::StatusOr<Metrics> Passes::Test() {
  Metrics total(task_.summary.objective.loss);
  if (!task_.test_labeled()) return total;
  std::vector<Metrics> parts(threads_, total);
  EMBER_RETURN_IF_ERROR(OnEachThread([&](int thread) { return TestShare(thread, parts[thread]); }));
  for (const Metrics& part : parts) total.Merge(part.sums());
  return total;
}

// The threads divide their worker's share, so workers need not agree on CPU_NUM.
Share Passes::ShareOf(int thread) const {
  const uint64_t workers = worker_.world_size();
  return {.index = worker_.rank() + workers * thread,
          .count = workers * threads_,
          .threads = static_cast<uint64_t>(threads_)};
}

// Undoes the mode's averaging, so that a sample weighs the same in every mode and one learning rate suits them all.
float Passes::GradientWeight() const {
  const std::string mode = worker_.mode();
  if (mode == "sync") return static_cast<float>(threads_) * static_cast<float>(worker_.world_size());
  return mode == "half_async" ? static_cast<float>(threads_) : 1;
}

absl::Status Passes::OnEachThread(const std::function<absl::Status(int thread)>& work) {
  absl::Status first_error;
  std::vector<std::jthread> threads;
  threads.reserve(threads_);
  for (int thread = 0; thread < threads_; ++thread) {
    threads.emplace_back([&, thread] {
      const absl::Status status = work(thread);
      if (!status.ok() && !failed_.exchange(true)) first_error = status;
    });
  }
  threads.clear();
  return first_error;
}

absl::Status Passes::TrainShare(Trainer trainer, int epoch, Progress& progress) {
  EMBER_ASSIGN_OR_RETURN(const auto reader, task_.train->Read(ShareOf(trainer.index()), /*seed=*/epoch));
  const float weight = GradientWeight();
  const bool async = worker_.mode() == "async";
  StalenessLimit staleness(task_.summary.objective.loss, settings_.RateOf(epoch), worker_.world_size() * threads_);
  const uint64_t earlier_samples = (epoch - 1) * task_.summary.samples;
  Model model(settings_.shape);
  Batch batch;
  Batch next;
  Parameters parameters;
  Parameters gradients;
  const Layers initial_layers = model.InitialLayers();
  std::vector<float> output_gradients;
  EMBER_RETURN_IF_ERROR(next.Fill(*reader, task_.summary.encoder, settings_.batch_size));
  while (!failed_ && next.size() > 0) {
    std::swap(batch, next);
    EMBER_RETURN_IF_ERROR(next.Fill(*reader, task_.summary.encoder, settings_.batch_size));
    EMBER_RETURN_IF_ERROR(store_.Pull(trainer, batch, parameters));
    // This follows the pull, so that the two do not compete for the servers' disks.
    if (caches_.missing()) EMBER_RETURN_IF_ERROR(store_.rows().Warm(next.ids()));

    const std::span<const float> outputs = model.Forward(batch, parameters);
    EMBER_RETURN_IF_ERROR(CheckConverging(outputs));
    LossGradients(task_.summary.objective, batch, outputs, output_gradients);
    model.Backward(batch, parameters, output_gradients, gradients);
    settings_.penalty.Apply(batch, counts_, initial_layers, parameters, gradients);

    EMBER_RETURN_IF_ERROR(store_.Push(trainer, batch, weight, gradients));
    EMBER_RETURN_IF_ERROR(trainer.Step());
    // Shares are equal, so this worker's progress stands for the job's.
    const uint64_t samples = (trained_ += batch.size()) * worker_.world_size();
    if (async && staleness.AddStep(batch.occurrences(), batch.size(), earlier_samples + samples)) {
      EMBER_RETURN_IF_ERROR(worker_.Flush());
    }
    if (trainer.index() == 0) progress.Update(samples, absl::Now());
  }
  return absl::OkStatus();
}

absl::Status Passes::TestShare(int thread, Metrics& metrics) {
  // Small batches help only training.
  const size_t batch_size = std::max<size_t>(settings_.batch_size, 256);
  EMBER_ASSIGN_OR_RETURN(const auto reader, task_.test->Read(ShareOf(thread), /*seed=*/std::nullopt));
  Model model(settings_.shape);
  Batch batch;
  Parameters parameters;
  EMBER_RETURN_IF_ERROR(store_.LookupLayers(parameters));
  while (!failed_) {
    EMBER_RETURN_IF_ERROR(batch.Fill(*reader, task_.summary.encoder, batch_size));
    if (batch.size() == 0) break;
    EMBER_RETURN_IF_ERROR(store_.LookupRows(batch, parameters));
    const std::span<const float> outputs = model.Forward(batch, parameters);
    EMBER_RETURN_IF_ERROR(CheckConverging(outputs));
    for (size_t i = 0; i < batch.size(); ++i)
      metrics.Add(task_.summary.objective.Predict(outputs[i]), batch.label(i), batch.weight(i));
  }
  return absl::OkStatus();
}

}  // namespace emberps::train
