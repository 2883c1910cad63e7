#pragma once

#include <atomic>

#include "common/background_task.h"
#include "rpc/client.h"
#include "server/member/local_state.h"
#include "server/member/shared_member.h"
#include "server/replication/copy.h"

namespace emberps::server {

// Carries out one assignment to follow a primary. It sends heartbeats for as long as it exists, on a thread and a
// connection of their own, so that slow work on the rows is never taken for death.
class StandbySession {
 public:
  struct Parts {
    SharedMember& member;
    Replica& replica;
    LocalState& state;
    const Connector& connector;
    // Stores the member's state.
    std::function<absl::Status()> on_joined;
    std::atomic<uint64_t>& full_copies;
  };
  // `stop` ends the assignment.
  StandbySession(Parts parts, const Member::Assignment& assignment, std::stop_token stop);

  // Returns when the assignment has ended, or the replica has failed.
  void Run();

 private:
  // Sends the member's report, with what `want` adds. Returns whether an answer came whose records may be appended.
  // `reply` has any answer. Only a failure that the protocol does not deal with is an error.
  absl::StatusOr<bool> Exchange(RpcClient& client, absl::FunctionRef<void(v1::ReplicateRequest&)> want,
                                v1::ReplicateReply& reply);
  BackgroundTask::Pause Beat();
  void ReportJournaled(Database& database);

  // Returns after a copy, so that the new log is compared with the primary's too.
  absl::Status JoinAndStream();
  // Makes the log a prefix of the primary's, unless it needs a copy first, and then returns false.
  absl::StatusOr<bool> Join();
  absl::Status Copy(absl::string_view cause);
  absl::Status Stream();
  absl::Status ReplaySpooled(Database& database, uint64_t& next_offset);
  static absl::Status Append(Database& database, uint64_t after, v1::ReplicateReply& reply);
  // Waits for write-back for as long as the assignment lasts. The primary decides how long it waits for that.
  absl::Status FinishReplay(Database& database, absl::Status replayed);
  void Pause(Milliseconds pause) const;

  const Parts parts_;
  const uint64_t serial_;
  const std::string primary_;
  const std::stop_token stop_;
  // The primary's, when the two histories were last compared.
  uint64_t epoch_ = 0;
  Source source_;
  // From a copy until it has caught up: the records that came meanwhile.
  std::unique_ptr<Spool> spool_;
  RpcClient records_client_;
  RpcClient heartbeat_client_;
  DamageWatch damage_;
  std::atomic<Clock::time_point> records_answered_at_{};
  // Held while `streaming_` changes, and while the heartbeat reads the log that it speaks of.
  Mutex streaming_mutex_;
  bool streaming_ ABSL_GUARDED_BY(streaming_mutex_) = false;
  BackgroundTask heartbeats_{Milliseconds(0), [this] { return Beat(); }};
};

}  // namespace emberps::server
