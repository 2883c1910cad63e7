#pragma once

#include <memory>

#include "server/database/database.h"
#include "server/storage/data_dir.h"

namespace emberps::server {

enum class Role {
  kStarting,   // It has claimed its data directory, and has no database open.
  kRecovered,  // It has opened its database, and takes no calls yet.
  kPrimary,    // It takes changes and keeps jobs.
  kResigning,  // It was the primary, and its last changes are ending.
  kFollower,   // It replays another server's records: it follows, or is a standby.
  kServing,    // It answers reads from checkpoints, and has no database.
  kReplacing,  // A restore or a follower's copy is taking its database's place.
  kFailed,     // Only a restart helps.
  kStopped,
};

// What a primary under etcd begins its term with. A lone server has the defaults.
struct TermStart {
  // The history takes this identity if it has none, and these rewinds if it has fewer.
  uint64_t identity = 0;
  uint32_t rewinds = 0;
  bool declares_tables = true;
  // As in Record.
  bool pristine = false;
};

// This server's copy of its shard: the data directory, the database that is open on it, and the role that says what may
// be done with them. A call that would make a transition that does not exist stops the process. Thread-safe.
class Replica {
 public:
  Replica(ServerOptions options, DataDir data_dir) : options_(std::move(options)), data_dir_(std::move(data_dir)) {}

  const ServerOptions& options() const { return options_; }
  const DataDir& data_dir() const { return data_dir_; }
  Role role() const;

  absl::Status Recover();
  // Makes a recovered replica a primary or a follower, a follower a primary, or a starting one a server of checkpoints.
  absl::Status Become(Role role, const TermStart& term = {});
  // Makes a primary a follower. It takes no more changes, runs `end_operations`, and waits for the running ones.
  void Resign(absl::FunctionRef<void()> end_operations);
  // Waits for a follower's users, and closes its database as a crash would. It is then starting.
  void Unload();
  // A replica that is no primary cannot go on. It keeps an earlier failure.
  void Fail(const absl::Status& cause);
  // As CommitLog::LimitReplicated, for the present database and later ones.
  void LimitReplicated(uint64_t limit);
  // As Applier::set_on_commit, for the present database and later ones. It waits for calls of the earlier function.
  void set_on_commit(std::function<void()> on_commit);

  // The database stays in place for as long as the result is held. UNAVAILABLE while it is being replaced.
  absl::StatusOr<std::shared_ptr<Database>> Use() { return UseFor(/*changes=*/false); }
  // FAILED_PRECONDITION if this server is read-only, which under etcd is NOT_PRIMARY.
  absl::StatusOr<std::shared_ptr<Database>> UseAsPrimary() { return UseFor(/*changes=*/true); }

  // Waits for the database's users, lets `seal` complete what has been built in data_dir().incoming(), puts that in the
  // database's place, and returns to its role. A failure leaves one of the two, whole.
  absl::Status Replace(absl::FunctionRef<absl::Status(const Ledger& replaced)> seal);

  // After a database that could not be opened, a journal that has failed, or damage that stops all write-back.
  bool NeedsRestart() const;

  // Writes everything back. Nothing may be using the database.
  absl::Status Close();

 private:
  absl::StatusOr<std::shared_ptr<Database>> UseFor(bool changes);
  // Takes `role`, or kFailed unless the step toward it has succeeded. Returns `outcome`.
  absl::Status Enter(Role role, const absl::Status& outcome = absl::OkStatus()) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ServerOptions options_;
  const DataDir data_dir_;

  SharedMutex on_commit_mutex_;
  std::function<void()> on_commit_ ABSL_GUARDED_BY(on_commit_mutex_);

  mutable Mutex mutex_;
  CondVar unused_;
  Role role_ ABSL_GUARDED_BY(mutex_) = Role::kStarting;
  std::unique_ptr<Database> database_ ABSL_GUARDED_BY(mutex_);
  // `users_` includes `writers_`, the users that may make changes.
  size_t users_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t writers_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<uint64_t> replication_limit_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps::server
