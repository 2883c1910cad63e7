#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "server/database/job_coordinator.h"
#include "server/database/sweeper.h"
#include "server/log/replayer.h"

namespace emberps::server {

// One shard's state on this server. It opens the parts, connects them and closes them. Thread-safe once it is a primary
// or a follower.
class Database {
 public:
  // Recovers whatever `folder` holds, and adds nothing to its history. One of the next two follows.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& folder,
                                                        const ServerOptions& options);
  // Begins a new epoch, creates the declared tables, and starts the jobs' leases and the expiry of rows. A follower's
  // replayer must have finished.
  absl::Status BecomePrimary(bool declares_tables = true);
  // On a primary, no change may be running, and none may follow.
  void BecomeFollower();

  // Writes everything back, and leaves nothing to replay. No call may be running, and none may follow. To destroy a
  // database without this is like a crash.
  absl::Status Close();

  // Commits a client's request, as Applier::Commit does.
  absl::Status Write(v1::WriteRequest request, v1::WriteReply& reply, Deadline deadline);
  // A brief status leaves out the tables and the jobs.
  void Describe(bool brief, v1::ServerStatus& status);

  const std::filesystem::path& folder() const { return folder_; }
  Shard shard() const { return options_.shard; }
  // No stored row had a stamp above this when the database was opened.
  uint64_t newest_stored() const { return newest_stored_; }
  RowStore& store() { return *store_; }
  RowCache& cache() { return *cache_; }
  const Ledger& ledger() const { return *ledger_; }
  const Catalog& catalog() const { return ledger_->catalog(); }
  CommitLog& log() { return *log_; }
  Flusher& flusher() { return *flusher_; }
  Applier& applier() { return *applier_; }
  Replayer& replayer() { return *replayer_; }
  // Only a primary has one.
  JobCoordinator& jobs() { return jobs_.value(); }

 private:
  Database(std::filesystem::path folder, ServerOptions options)
      : folder_(std::move(folder)), options_(std::move(options)) {}

  absl::Status Recover();
  absl::Status ReplayJournal();
  absl::Status DeclareTables();
  void StartBackgroundWork(bool primary);

  const std::filesystem::path folder_;
  const ServerOptions options_;
  uint64_t newest_stored_ = 0;
  uint64_t replayed_ = 0;
  bool started_ = false;
  std::atomic<bool> primary_ = false;

  // Each part uses only those above it.
  DiskReserve reserve_{folder_};
  std::unique_ptr<RowStore> store_;
  std::unique_ptr<RowCache> cache_;
  std::optional<Ledger> ledger_;
  std::optional<CommitLog> log_;
  std::optional<Flusher> flusher_;
  std::optional<Applier> applier_;
  std::optional<Replayer> replayer_;
  std::optional<JobCoordinator> jobs_;
  std::optional<Sweeper> sweeper_;
};

}  // namespace emberps::server
