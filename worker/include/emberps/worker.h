// The worker library: all that a training job or a reader includes.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "emberps/checkpoint.h"
#include "emberps/hash.h"
#include "emberps/options.h"
#include "emberps/table.h"
#include "emberps/table_spec.h"
#include "emberps/trainer.h"
#include "emberps/transfer.h"

namespace emberps {

// Totals since the worker connected, except for `queue_depth`.
struct WorkerStats {
  // Batches that are stepped and wait for a sender.
  uint64_t queue_depth = 0;
  uint64_t batches = 0;
  // The merges that those batches went out in, or in GEO the rounds.
  uint64_t sends = 0;
  // Summed over the threads.
  double seconds_in_pull = 0;
  double seconds_in_step = 0;
  // Values of pushes, pulls and lookups that were beyond the range of `wire_type`, and crossed the wire as its limit.
  uint64_t clamped_values = 0;
  // Reads of sparse tables, by pulls and lookups. A call for several tables or slots counts once for each.
  uint64_t pulls = 0;
  // How often those calls waited for the servers. A GEO pull whose rows are all local does not.
  uint64_t pull_round_trips = 0;

  double merge_ratio() const { return sends == 0 ? 0 : static_cast<double>(batches) / static_cast<double>(sends); }
};

// A table that the servers hold.
struct TableInfo {
  // The definition, with the learning rate that the table began with. OpenSparse or OpenDense takes it.
  std::variant<SparseSpec, DenseSpec> spec;
  // The learning rate in force.
  double lr = 0;
  // As SparseTable::Size counts them. 0 for a dense table.
  uint64_t rows = 0;

  const std::string& name() const {
    return std::visit([](const auto& each) -> const std::string& { return each.name; }, spec);
  }
};

// A process's connection to the servers, and its place in a job. Any thread may call it.
//
// A call that is refused for its arguments changes nothing. A failure to deliver gradients reaches the caller on its
// next call, and on every call after that.
class Worker {
 public:
  // Reaches every server, waiting up to rpc_deadline for a late one, and joins the job. The settings are fixed from
  // then on.
  static absl::StatusOr<Worker> Connect(const Options& options = {});

  Worker(Worker&&) noexcept;
  Worker& operator=(Worker&&) noexcept;
  // Closes, and writes a failure to standard error. Call Close() to receive it instead.
  ~Worker();

  int rank() const;
  int world_size() const;
  // "sync", "half_async", "async" or "geo".
  std::string mode() const;
  // The table of the settings in force, with the source of each.
  std::string DescribeSettings() const;

  // Opens a table, creating it if need be. Another definition than the stored one is an error that names the field.
  absl::StatusOr<SparseTable> OpenSparse(const SparseSpec& spec);
  // A new table takes the root rank's `initial_values`, and the other workers wait for them. An existing one keeps its
  // values.
  absl::StatusOr<DenseTable> OpenDense(const DenseSpec& spec, std::span<const float> initial_values);
  // Open a table that exists. They are templates so that a spec in braces is never taken for a string.
  absl::StatusOr<SparseTable> OpenSparse(const std::convertible_to<std::string> auto& name) { return FindSparse(name); }
  absl::StatusOr<DenseTable> OpenDense(const std::convertible_to<std::string> auto& name) { return FindDense(name); }

  // Every table, whoever made it, in order of name. It does not flush. Each group's copy of a dense table is listed as
  // a table of its own, NAME/group-N.
  absl::StatusOr<std::vector<TableInfo>> Tables();

  // Flushes, then deletes the table and its rows. Handles to it fail from then on.
  absl::Status Drop(const std::string& name);
  // Like Drop, but leaves the table on the servers. A worker refreshes its copies of dense tables, and in geo of rows,
  // and fails if their table is gone. So in a job of several, each worker calls this and Barrier before any drops it.
  absl::Status Forget(const std::string& name);

  // Handles for `count` training threads, by default CPU_NUM. In sync and half_async a step waits for every handle
  // that is alive, so take new ones for each epoch and let each thread destroy its own when its data ends.
  std::vector<Trainer> Trainers(std::optional<int> count = std::nullopt);

  // SparseTable::Lookup for all the slots of a batch in one round trip. The result is of one checkpoint.
  absl::Status Lookup(std::span<const SparseLookup> lookups, const LookupOptions& options = {});
  // Goes up whenever this worker finds that the servers have switched to, or restored, another checkpoint. Reads
  // between which it has stayed the same are of one checkpoint.
  uint64_t model_version() const;

  // Returns when everything that this worker has stepped is applied, and its dense copies are fresh.
  absl::Status Flush();

  // Every worker calls these in the same order, from one thread. They flush, then wait for the others, sitting out the
  // steps that those still take. Workers that have left are not waited for.
  absl::Status Barrier();
  // The element-wise sum of every worker's values, added in rank order.
  absl::StatusOr<std::vector<double>> Sum(std::span<const double> values);

  // Every worker calls these, like a barrier, and gets the same outcome. They are not bound by rpc_deadline.
  // Save flushes, and writes every table to a checkpoint under the servers' --checkpoint_dir, with rank 0's options.
  absl::Status Save(const std::string& name, const SaveOptions& options = {});
  // Restore replaces every table with the checkpoint's, and returns its `extra`. Handles to tables that it holds with
  // the same definition go on working, and the others count as dropped.
  absl::StatusOr<std::string> Restore(const std::string& name);

  // The complete checkpoints, oldest first, and the name of the newest that is not a serving copy.
  absl::StatusOr<std::vector<Checkpoint>> Checkpoints();
  absl::StatusOr<std::optional<std::string>> LatestCheckpoint();

  // Switches servers that run under --serve to a checkpoint, with every replica that is listed. No lookup fails.
  absl::Status Serve(const std::string& name);
  // The `extra` bytes of a checkpoint, by default of the one being served.
  absl::StatusOr<std::string> ReadExtra(const std::optional<std::string>& name = std::nullopt);

  WorkerStats Stats() const;

  // Flushes and leaves the job. A second call gives the same answer.
  absl::Status Close();
  // Ends the worker as a crash would: it sends nothing more and does not leave the job, so that a restarted worker can
  // take its rank. Calls in progress fail.
  void Abandon();

 private:
  explicit Worker(std::shared_ptr<Session> session);
  absl::StatusOr<SparseTable> FindSparse(const std::string& name);
  absl::StatusOr<DenseTable> FindDense(const std::string& name);

  std::shared_ptr<Session> session_;
};

}  // namespace emberps
