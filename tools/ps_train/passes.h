#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "emberps/worker.h"
#include "tools/ps_train/cache_watch.h"
#include "tools/ps_train/data/id_counts.h"
#include "tools/ps_train/model/metrics.h"
#include "tools/ps_train/parameter_store.h"
#include "tools/ps_train/progress.h"
#include "tools/ps_train/settings.h"
#include "tools/ps_train/task.h"

namespace emberps::train {

// This worker's passes over its share of the data, each on CPU_NUM threads. The first error stops all its threads.
// What it is given must outlive it.
class Passes {
 public:
  Passes(Worker& worker, const ParameterStore& store, const Task& task, const Settings& settings,
         const IdCounts& counts)
      : worker_(worker), store_(store), task_(task), settings_(settings), counts_(counts), caches_(store.rows()) {}

  // Returns how many samples this worker trained on.
  absl::StatusOr<uint64_t> Train(int epoch, Progress& progress);

  // Scores what the servers hold on the test data, with as many threads as training had.
  absl::StatusOr<Metrics> Test();

 private:
  Share ShareOf(int thread) const;
  float GradientWeight() const;
  absl::Status OnEachThread(const std::function<absl::Status(int thread)>& work);
  absl::Status TrainShare(Trainer trainer, int epoch, Progress& progress);
  absl::Status TestShare(int thread, Metrics& metrics);

  Worker& worker_;
  const ParameterStore& store_;
  const Task& task_;
  const Settings& settings_;
  const IdCounts& counts_;
  CacheWatch caches_;
  int threads_ = 1;
  std::atomic<uint64_t> trained_ = 0;
  std::atomic<bool> failed_ = false;
};

}  // namespace emberps::train
