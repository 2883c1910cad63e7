#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/background_task.h"
#include "common/mutex.h"
#include "config/job_placement.h"
#include "emberps/options.h"
#include "emberps/table.h"
#include "worker/communicator/communicator.h"
#include "worker/job/enrolment.h"
#include "worker/tables/warmer.h"

namespace emberps {

// Everything behind a Worker, shared with its tables and trainers so that they may outlive it. Thread-safe.
class Session {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Connect(const Options& options);
  // The session behind a handle, for the project's own tools.
  static Session& Of(const Table& table) { return *table.session_; }

  // These return the reason if no call can be made. Every public call begins with one of them.
  absl::Status CheckUsable() const;
  absl::Status CheckWritable() const;
  bool forked() const;
  // An error while a server has lost data. Whatever opens, drops or saves tables begins with this.
  absl::Status CheckServers();
  // Checks the buffers, and that the table is this session's.
  absl::StatusOr<RowRead> CheckRead(const SparseLookup& read) const;
  absl::Status CheckOwn(const Table& table) const;

  const CommunicatorSettings& settings() const { return settings_; }
  const JobPlacement& placement() const { return placement_; }
  bool read_only() const { return communicator_ == nullptr; }
  Cluster& cluster() { return cluster_; }
  // A read-only session has neither a communicator nor a job.
  Communicator& communicator() { return *communicator_; }
  JobClient& job() { return *job_; }

  // The counters behind WorkerStats.
  struct Totals {
    std::atomic<uint64_t> batches = 0;
    std::atomic<double> seconds_in_pull = 0;
    std::atomic<double> seconds_in_step = 0;
    std::atomic<uint64_t> pulls = 0;
    RoundTrips pull_round_trips = 0;
  };
  Totals& totals() { return totals_; }

  uint64_t NextTrainerNumber() { return next_trainer_++; }

  // The one RemoteTable of this session for a table that has been found on the servers.
  std::shared_ptr<RemoteTable> Register(const v1::TableInfo& info, const Grouping& grouping);
  // Returns null if the table has not been opened.
  std::shared_ptr<RemoteTable> Registered(const std::string& name);
  std::vector<std::shared_ptr<RemoteTable>> tables();
  // Makes handles to the table fail.
  void Unregister(const std::string& name);

  absl::Status Lookup(std::span<const SparseLookup> lookups, const LookupOptions& options);
  absl::Status Warm(const std::shared_ptr<RemoteTable>& table, Ids ids);

  // CheckWritable, then waits until everything stepped so far is applied.
  absl::Status Drain();
  // Waits at a barrier, after which the worker's copies are fresh.
  absl::StatusOr<std::vector<double>> Gather(std::span<const double> values);

  absl::Status Close();
  bool closed();
  void Abandon();

 private:
  Session(const Options& options, const Directory& servers, CommunicatorSettings settings, JobPlacement placement);

  absl::Status ReachServers(bool writes);
  absl::Status JoinJob();
  // Moves a reader to the new servers after a rescale, as heartbeats do for a worker. The reader's own calls may be too
  // rare, or time out too soon, to do it.
  BackgroundTask::Pause FollowRescales();
  // Puts back on a server that lost data what this worker needs in order to go on.
  absl::Status Repair(ServerSet& set, size_t server);

  const pid_t process_;
  const CommunicatorSettings settings_;
  const JobPlacement placement_;
  Health health_;
  Cluster cluster_;
  std::atomic<uint64_t> next_trainer_ = 0;
  Totals totals_;

  Mutex tables_mutex_;
  std::map<std::string, std::shared_ptr<RemoteTable>> tables_ ABSL_GUARDED_BY(tables_mutex_);

  Mutex close_mutex_;
  std::optional<absl::Status> closed_ ABSL_GUARDED_BY(close_mutex_);

  // These come last, because their threads use the rest.
  std::unique_ptr<JobClient> job_;
  std::optional<RosterUpdater> roster_updater_;
  std::unique_ptr<Communicator> communicator_;
  Warmer warmer_;
  std::optional<BackgroundTask> rescale_follower_;
};

}  // namespace emberps
