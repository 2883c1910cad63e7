#pragma once

#include <functional>
#include <list>
#include <optional>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "server/database/replica.h"
#include "server/failover/member.h"

namespace emberps::server {

// The protocol's state machine, for the server's threads. It gives each event the time and the state of the log, and
// passes on what the event changes: the replication limit to the log, and a new assignment to those who wait.
// Thread-safe.
class SharedMember {
 public:
  // `closed` is the ledger of the replica's state, which is not open yet.
  SharedMember(Member::Options options, v1::MemberState stored, bool distrusted, const Ledger& closed,
               Replica& replica);

  // What an event may use. The log is as of after the previous event.
  struct Event {
    Member& member;
    const LogState& log;
    Clock::time_point now;
  };
  // Runs `event`, which must not block, and returns its result.
  template <class Function>
  auto Update(Function event) {
    Settled settled;
    const MutexLock lock(mutex_);
    ReadLog();
    const Publisher publisher{*this, settled};
    return event(Event{member_, log_, Clock::now()});
  }
  // The same for a question that changes nothing.
  template <class Function>
  auto Ask(Function question) const {
    const MutexLock lock(mutex_);
    return question(std::as_const(member_));
  }
  // Asks `check` after each event while it is UNAVAILABLE, until the deadline. Returns its last answer.
  absl::Status Await(Deadline deadline, absl::FunctionRef<absl::Status(const Member&)> check) const;
  // A wait that holds no thread. `check` is asked now and after each event until it has an outcome, which it must have
  // when it is `late`. Ticks are events, so that is soon after the deadline. `done` then runs without the lock, on the
  // thread of that event.
  using Check = std::function<std::optional<absl::Status>(const Member&, const LogState&, bool late)>;
  using Done = std::function<void(absl::Status)>;
  void When(Deadline deadline, Check check, Done done);

  v1::MemberState state() const;
  // The assignment, and a token that is stopped when another replaces it.
  std::pair<Member::Assignment, std::stop_token> assignment() const;
  // Stops that token, and every later one.
  void StopAssignments();

  // The closed state has been removed, as that assignment asked.
  void OnDiscarded(uint64_t serial);

  // While this is on, the log counts every record as replicated. That is for a restored state, which must be stored
  // before it can be copied.
  void SetUnlimited(bool unlimited);

 private:
  struct Wait {
    Deadline deadline;
    Check check;
    Done done;
    std::optional<absl::Status> outcome;
  };
  // Ends its waits when it goes, which must be after the lock.
  struct Settled {
    ~Settled() {
      for (Wait& wait : waits) wait.done(*std::move(wait.outcome));
    }
    std::list<Wait> waits;
  };
  struct Publisher {
    ~Publisher() {
      shared.mutex_.AssumeHeld();
      shared.Publish();
      shared.Settle(settled);
    }
    SharedMember& shared;
    Settled& settled;
  };

  void ReadLog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Settle(Settled& settled) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Replica& replica_;
  mutable Mutex mutex_;
  mutable CondVar changed_;
  // While the database is closed, it is what the database last held.
  LogState log_ ABSL_GUARDED_BY(mutex_);
  Member member_ ABSL_GUARDED_BY(mutex_);
  // Each is an open call, and the gate bounds those.
  std::list<Wait> waits_ ABSL_GUARDED_BY(mutex_);
  bool unlimited_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t published_limit_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t published_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  std::stop_source assignment_ended_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace emberps::server
