#include "server/replication/follower.h"

#include <glog/logging.h>

#include "common/refusal.h"
#include "common/status.h"

namespace emberps::server {
namespace {

constexpr Milliseconds kFollowPause(100);
// After a refusal, which will not pass by itself, or a copy that failed, which is costly for the source.
constexpr Milliseconds kLongFollowPause(2000);

// Whether the source's history has left the follower's behind.
bool NeedsCopy(const absl::Status& status) {
  return ReasonOf(status) == v1::Refusal::HISTORY_LOST || ReasonOf(status) == v1::Refusal::JOURNAL_TRIMMED;
}

// Replay waits for room only briefly, so that the status can name the cause and a stop is not held up.
constexpr Milliseconds kReplayWait(1000);

}  // namespace

Follower::Follower(Replica& replica, Connector connector)
    : replica_(replica), source_(replica.options().follow, std::move(connector), replica.options().shard) {}

absl::Status Follower::Start() {
  const std::string& address = replica_.options().follow;
  const bool copies = !replica_.data_dir().used();
  if (copies) EMBER_RETURN_IF_ERROR(WithContext(CopyAtStart(), "cannot follow " + address));
  EMBER_RETURN_IF_ERROR(replica_.Recover());
  EMBER_RETURN_IF_ERROR(replica_.Become(Role::kFollower));
  const MutexLock lock(mutex_);
  status_.set_source(address);
  status_.set_copies(copies ? 1 : 0);
  last_current_ = Clock::now();
  task_.Request();
  return absl::OkStatus();
}

absl::Status Follower::CopyAtStart() {
  for (absl::Status last;; std::this_thread::sleep_for(kFollowPause)) {
    const absl::StatusOr<v1::FollowReply> begun = source_.Begin(0, stop_.get_token());
    auto copied =
        begun.ok() ? CopySource(source_, begun->point(), replica_.data_dir(), stop_.get_token()) : begun.status();
    if (copied.ok()) {
      spool_ = *std::move(copied);
      return replica_.data_dir().CommitIncoming();
    }
    absl::Status status = copied.status();
    if (!IsRetryable(status) && !NeedsCopy(status)) return status;
    LOG_IF(WARNING, std::exchange(last, status) != status) << "waiting for the server to follow: " << status.message();
  }
}

void Follower::Describe(v1::FollowerStatus& status) {
  const MutexLock lock(mutex_);
  status = status_;
  // A source with nothing new answers within two seconds.
  const bool current = status_.lag_records() == 0 && status_.error().empty() && SecondsSince(last_current_) < 3;
  status.set_lag_s(current && contacted_ ? 0 : SecondsSince(last_current_));
}

BackgroundTask::Pause Follower::Poll() {
  absl::Status status = ReplayNextRecords();
  // Records come from the source's journal, so damaged rows are this server's own.
  const bool copies = NeedsCopy(status) || ReasonOf(status) == v1::Refusal::DAMAGED;
  if (copies) status = CopyAfresh(status);
  if (stop_.stop_requested()) return std::nullopt;
  const MutexLock lock(mutex_);
  LOG_IF(WARNING, !status.ok() && status.message() != status_.error())
      << "cannot follow " << status_.source() << ": " << status.message();
  LOG_IF(INFO, status.ok() && !status_.error().empty()) << "following " << status_.source() << " again";
  status_.set_error(std::string(status.message()));
  if (status.ok()) return Milliseconds(0);
  return IsRetryable(status) && !copies ? kFollowPause : kLongFollowPause;
}

absl::StatusOr<v1::FollowReply> Follower::NextRecords(const v1::FollowRequest& request) {
  if (spool_ != nullptr) {
    absl::StatusOr<v1::FollowReply> reply = spool_->Read(request);
    if (reply.ok() && !reply->records().empty()) return reply;
    LOG_IF(WARNING, !reply.ok()) << "dropping the records that were taken ahead: " << reply.status().message();
    // If it has stopped taking records, the source will say why again.
    spool_.reset();
  }
  return source_.Try(request, stop_.get_token());
}

absl::Status Follower::ReplayNextRecords() {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  EMBER_RETURN_IF_ERROR(database->replayer().Finish(Clock::now() + kReplayWait));
  v1::FollowRequest request;
  *request.mutable_position() = database->ledger().position();
  request.set_origin(database->ledger().origin());
  request.mutable_records()->set_next_offset(next_offset_);
  // With no epoch to check, the source would take this server's position on trust.
  if (request.position().epoch() == 0) return Refuse(v1::Refusal::HISTORY_LOST, "this server's history has a gap");
  EMBER_ASSIGN_OR_RETURN(v1::FollowReply reply, NextRecords(request));
  const Clock::time_point answered = Clock::now();
  // A source that waited for these records had nothing else for this server until just now.
  if (const MutexLock lock(mutex_); contacted_ && status_.lag_records() == 0 && status_.error().empty()) {
    last_current_ = answered;
  }
  const uint64_t sequence = request.position().sequence();
  UpdateLag(reply.sequence(), sequence, answered);
  next_offset_ = reply.next_offset();
  EMBER_RETURN_IF_ERROR(ReplayReply(*database, sequence, reply, kReplayWait));
  UpdateLag(reply.sequence(), database->log().watermarks().applied, answered);
  return damage_.Check(*database);
}

void Follower::UpdateLag(uint64_t source_sequence, uint64_t applied, Clock::time_point answered) {
  const MutexLock lock(mutex_);
  contacted_ = true;
  status_.set_lag_records(source_sequence - std::min(source_sequence, applied));
  if (status_.lag_records() == 0) last_current_ = answered;
}

absl::Status Follower::CopyAfresh(const absl::Status& cause) {
  spool_.reset();
  EMBER_ASSIGN_OR_RETURN(const v1::FollowReply begun, source_.Begin(0, stop_.get_token()));
  const v1::RecoveryPoint& point = begun.point();
  EMBER_RETURN_IF_ERROR(CheckRelated(point));
  LOG(WARNING) << "copying " << replica_.options().follow << " afresh: " << cause.message();
  {
    const MutexLock lock(mutex_);
    status_.set_error(absl::StrCat("copying afresh: ", cause.message()));
  }
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<Spool> spool,
                         CopySource(source_, point, replica_.data_dir(), stop_.get_token()));
  EMBER_RETURN_IF_ERROR(replica_.Replace([](const Ledger&) { return absl::OkStatus(); }));
  spool_ = std::move(spool);
  const MutexLock lock(mutex_);
  status_.set_copies(status_.copies() + 1);
  contacted_ = false;
  return absl::OkStatus();
}

// A source that has lost its disk must not wipe out the one copy that is left.
absl::Status Follower::CheckRelated(const v1::RecoveryPoint& point) {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  if (database->catalog().tables().empty()) return absl::OkStatus();
  const v1::RecoveryPoint own = database->ledger().Save();
  const auto known = [&](const v1::StoredEpoch& epoch) {
    return std::ranges::count(point.epochs(), epoch.id(), &v1::StoredEpoch::id) > 0;
  };
  const auto refuse = [](absl::string_view cause) {
    return absl::FailedPreconditionError(absl::StrCat(
        cause,
        ", so this server keeps what it has; to copy it all the same, start this one on an empty data directory"));
  };
  if (std::ranges::none_of(own.epochs(), known))
    return refuse("it shares no history with this server, as after a lost disk");
  // A server that has an identity syncs its epoch before it answers, so no crash makes it forget one.
  if (own.identity() != 0 && point.rewinds() <= own.rewinds() && !known(*own.epochs().rbegin())) {
    return refuse("it has come back on an older copy of its data directory");
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
