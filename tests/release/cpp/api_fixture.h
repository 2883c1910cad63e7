// What the tests of the released API share. They see only an installation, so tests/support/ is out of their reach.
#pragma once

#include <emberps/worker.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace emberps {

using Floats = std::vector<float>;
using IdList = std::vector<uint64_t>;
using absl::StatusCode;
using testing::ElementsAre;
using testing::FloatNear;

// GoogleTest reports the exception as the test's failure.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <class T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

inline std::string TestName() { return testing::UnitTest::GetInstance()->current_test_info()->name(); }

inline std::string RequiredVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error(std::string(name) + " is not set");
  return value;
}

// The servers come from EMBERPS_SERVERS. Tests share them, so each names its jobs and its tables after itself.
inline Worker ConnectAlone(const Strategy& strategy = Strategy::Sync()) {
  return Must(Worker::Connect({.job_id = TestName(), .strategy = strategy}));
}

// Calls `work(worker)` for each rank of one sync job, on a thread each.
template <class Work>
void RunJob(int world_size, const Work& work) {
  std::vector<std::future<void>> ranks(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    ranks[rank] = std::async(std::launch::async, [&, rank] {
      Worker worker = Must(Worker::Connect(
          {.rank = rank, .world_size = world_size, .job_id = TestName(), .strategy = Strategy::Sync()}));
      work(worker);
      Must(worker.Close());
    });
  }
  for (std::future<void>& rank : ranks) rank.get();
}

// A push to this table subtracts the gradient from zeros, so that results are exact.
inline SparseSpec PlainSpec(size_t dim, const std::string& suffix = "") {
  return {.name = TestName() + suffix, .dim = dim, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}};
}

inline Floats RowsOf(const SparseTable& table, const IdList& ids, const LookupOptions& options = {}) {
  Floats rows(ids.size() * table.dim());
  Must(table.Lookup(ids, rows, options));
  return rows;
}

inline Floats ValuesOf(const DenseTable& table) {
  Floats values(table.size());
  Must(table.Lookup(values));
  return values;
}

inline void PushAndStep(Worker& worker, const SparseTable& table, const IdList& ids, const Floats& gradients,
                        const Counts& counts = {}) {
  Trainer trainer = std::move(worker.Trainers(1).front());
  Must(trainer.Push(table, ids, gradients, counts));
  Must(trainer.Step());
}

}  // namespace emberps
