#pragma once

#include <functional>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "emberps/worker.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

// Jobs whose workers all live in the test's process, and whose servers are real.
namespace emberps {

using Flags = std::map<std::string, Strategy::Value>;
using Floats = std::vector<float>;
using IdList = std::vector<uint64_t>;

// For tests that wait for a worker to be found dead. Living ones have to be heard from within half of it.
inline constexpr int64_t kShortLeaseMs = 2400;

// Runs `work(0)` to `work(count - 1)` side by side, and returns the first failure.
absl::Status InParallel(int count, const std::function<absl::Status(int)>& work);
std::future<absl::Status> InBackground(std::function<absl::Status()> work);
bool IsDone(const std::future<absl::Status>& work);

// 0 to count - 1.
IdList FirstIds(size_t count);

// With these, a weight is minus the sum of the gradients applied to it.
SparseSpec CountingSparse(size_t dim = 1);
DenseSpec CountingDense(const std::string& name = "dense", size_t size = 1);

// A worker with the sparse table of CountingSparse open.
struct Member {
  // One step of a handle of its own, with `gradient` for every weight of `ids`.
  absl::Status Step(const IdList& ids, float gradient);
  // What the servers hold.
  Floats Stored(const IdList& ids) const;

  Worker worker;
  SparseTable table;
};

Floats Stored(const DenseTable& table);
Floats Pulled(Trainer& trainer, const DenseTable& table);
Floats Pulled(Trainer& trainer, const SparseTable& table, const IdList& ids);

class TestJob {
 public:
  TestJob(const std::string& mode, int world_size, int num_servers = 1, Flags flags = {},
          std::vector<std::string> server_flags = {});

  // `flags` override the job's.
  Options OptionsOf(int rank, const Flags& flags = {}) const;
  static absl::StatusOr<Member> Join(const Options& options, size_t dim = 1);
  Member Join(int rank, const Flags& flags = {}) const { return Must(Join(OptionsOf(rank, flags))); }
  std::vector<Member> JoinAll() const;

  // What a server says of itself.
  struct Counts {
    uint64_t reads = 0;
    uint64_t writes = 0;
    uint64_t bytes = 0;
    // The last sync step that is applied.
    uint64_t step = 0;
  };
  Counts counts(int server = 0) const;
  // In the journal. A worker's arrival at a barrier is one. This answers even in the middle of a step.
  uint64_t records(int server = 0) const;

  // SIGKILL, and a new start.
  void Crash(int server);
  // Returns once the server has stopped running.
  void Freeze(int server);
  void Thaw(int server);

  TestCluster cluster;

 private:
  const int world_size_;
  Flags flags_;
};

// What the library writes to standard error while this lives.
class CapturedNotices {
 public:
  CapturedNotices();
  ~CapturedNotices();

  // How many lines hold `text`.
  int Count(const std::string& text) const;

 private:
  TempDir folder_;
  FileDescriptor original_;
};

// For suites whose parameter is a mode.
inline std::string ModeOf(const testing::TestParamInfo<std::string>& info) { return info.param; }

}  // namespace emberps
