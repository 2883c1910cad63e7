#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "emberps/worker.h"

namespace emberps {

// A worker, in a job of its own, whose pushes add 1 to rows of the table "counters". It is abandoned, not closed.
class Counters {
 public:
  using Settings = std::map<std::string, Strategy::Value>;

  explicit Counters(const std::vector<std::string>& servers, const Settings& settings = {}, size_t dim = 16);
  ~Counters() { worker.Abandon(); }

  // One step for the ids from `first` on. Add also waits until it is acknowledged.
  absl::Status Step(uint64_t first, size_t count);
  absl::Status Add(uint64_t first, size_t count);

  // One count an id. Any thread may call it.
  absl::StatusOr<std::vector<float>> Read(uint64_t first, size_t count) const;

  Worker worker;
  SparseTable table;
  Trainer trainer;
};

// An endless, fixed series of pushes to a table that is several times a cache of 1 MB. Each is one message a server.
class PushSeries {
 public:
  static constexpr size_t kRows = 40'000;

  // Makes the pushes from number `next` on in the background, one at a time.
  explicit PushSeries(const std::vector<std::string>& servers, uint64_t next = 0);
  ~PushSeries() { Abandon(); }

  // Counted from the start of the series.
  uint64_t acknowledged() const { return acknowledged_; }
  [[nodiscard]] bool AwaitMore(uint64_t pushes) const;

  // Ends after the push under way, or in the middle of it.
  absl::Status Finish();
  void Abandon();

  // How many pushes the servers hold. An error unless every row and the row count are just what that many leave.
  static absl::StatusOr<uint64_t> CountHeld(const std::vector<std::string>& servers);

 private:
  Counters counters_;
  std::atomic<uint64_t> acknowledged_;
  absl::Status outcome_;
  std::jthread thread_;
};

}  // namespace emberps
