#include "server/member/standby_session.h"

#include <glog/logging.h>

#include "absl/cleanup/cleanup.h"
#include "common/refusal.h"
#include "common/status.h"
#include "rpc/calls.h"

namespace emberps::server {
namespace {

using Event = SharedMember::Event;

constexpr Milliseconds kHeartbeatTimeout(500);
constexpr Milliseconds kFetchTimeout(5000);
constexpr Milliseconds kShortPause(10);
// After a refusal, which will not pass by itself, or a copy that failed, which is costly for the primary.
constexpr Milliseconds kLongPause(2000);

// Replay waits for room only briefly, so that a failover is not held up.
constexpr Milliseconds kStandbyReplayWait(300);

bool CallsForCopy(const absl::Status& status) {
  return ReasonOf(status) == v1::Refusal::JOURNAL_TRIMMED || ReasonOf(status) == v1::Refusal::DAMAGED;
}

}  // namespace

StandbySession::StandbySession(Parts parts, const Member::Assignment& assignment, std::stop_token stop)
    : parts_(std::move(parts)),
      serial_(assignment.serial),
      primary_(assignment.primary),
      stop_(std::move(stop)),
      source_(primary_, parts_.connector, parts_.replica.options().shard, Source::Kind::kOwnPrimary),
      records_client_({primary_}, parts_.connector),
      heartbeat_client_({primary_}, parts_.connector) {}

absl::StatusOr<bool> StandbySession::Exchange(RpcClient& client, absl::FunctionRef<void(v1::ReplicateRequest&)> want,
                                              v1::ReplicateReply& reply) {
  std::optional<v1::ReplicateRequest> report = parts_.member.Ask(
      [&](const Member& member) { return member.assignment().serial == serial_ ? member.MakeReport() : std::nullopt; });
  if (!report) return false;
  want(*report);
  absl::StatusOr<v1::ReplicateReply> answer = absl::CancelledError("the assignment has ended");
  Calls calls(client, {.deadline = report->has_records() ? kFetchTimeout : kHeartbeatTimeout}, stop_);
  calls.StartOnce(0, kReplicate, *report, answer, /*on_stream=*/true);
  // Only being stopped fails the set, and `answer` says so already.
  calls.Finish().IgnoreError();
  if (answer.ok()) {
    reply = *std::move(answer);
    return parts_.member.Update([&](const Event& e) { return e.member.OnReply(reply, e.now); });
  }
  const absl::Status& failure = answer.status();
  const bool refused = absl::IsUnavailable(failure) || ReasonOf(failure) == v1::Refusal::NOT_PRIMARY;
  // A request for records is also refused by a primary that is short of memory for the reply.
  if (refused && !report->has_records()) parts_.member.Update([&](const Event& e) { e.member.OnRefused(*report); });
  if (refused || absl::IsDeadlineExceeded(failure) || absl::IsCancelled(failure)) return false;
  return WithContext(failure, "the primary " + primary_);
}

BackgroundTask::Pause StandbySession::Beat() {
  if (stop_.stop_requested()) return std::nullopt;
  // Each request for records is a heartbeat too.
  if (Clock::now() < records_answered_at_.load() + kHeartbeatPeriod * 3 / 4) return kHeartbeatPeriod / 4;
  // The thread that appends may be waiting for write-back, which waits until the primary has heard of these records.
  if (const MutexLock lock(streaming_mutex_); streaming_) {
    if (const auto database = parts_.replica.Use(); database.ok()) ReportJournaled(**database);
  }
  v1::ReplicateReply reply;
  // The session's own calls meet the same error, and report it.
  Exchange(heartbeat_client_, [](v1::ReplicateRequest&) {}, reply).IgnoreError();
  return kHeartbeatPeriod / 2;
}

void StandbySession::ReportJournaled(Database& database) {
  const Watermarks now = database.log().watermarks();
  const uint64_t journaled = database.log().syncs_each_record() ? now.synced : now.appended;
  parts_.member.Update([&](const Event& e) { e.member.OnJournaled(serial_, journaled); });
}

void StandbySession::Pause(Milliseconds pause) const {
  const Deadline end = Clock::now() + pause;
  while (!stop_.stop_requested() && Clock::now() < end) std::this_thread::sleep_for(kShortPause);
}

void StandbySession::Run() {
  for (absl::Status last; !stop_.stop_requested() && parts_.replica.role() != Role::kFailed;) {
    const absl::Status status = JoinAndStream();
    if (status.ok() || stop_.stop_requested()) continue;
    LOG_IF(WARNING, std::exchange(last, status) != status) << "cannot be a standby: " << status.message();
    parts_.member.Update([&](const Event& e) { e.member.OnUnfit(serial_, status.message()); });
    Pause(kLongPause);
  }
}

absl::Status StandbySession::JoinAndStream() {
  EMBER_ASSIGN_OR_RETURN(const bool joined, Join());
  if (!joined) return Copy("its own journal does not lead to the primary's");
  const absl::Status streamed = Stream();
  return CallsForCopy(streamed) ? Copy(streamed.message()) : streamed;
}

absl::StatusOr<bool> StandbySession::Join() {
  v1::ReplicateReply reply;
  while (!reply.has_lineage()) {
    if (stop_.stop_requested()) return absl::CancelledError("the assignment has ended");
    const auto want_lineage = [](v1::ReplicateRequest& request) { request.mutable_lineage(); };
    EMBER_RETURN_IF_ERROR(Exchange(records_client_, want_lineage, reply).status());
    if (!reply.has_lineage()) Pause(kShortPause);
  }
  // Records that an earlier assignment left on their way are part of the history to compare.
  if (parts_.state.is_open()) EMBER_RETURN_IF_ERROR(parts_.state.Open());
  if (parts_.replica.role() == Role::kRecovered) EMBER_RETURN_IF_ERROR(parts_.replica.Become(Role::kFollower));
  std::shared_ptr<const Ledger> ledger = parts_.state.ledger();
  const v1::Lineage lineage = ledger->lineage(/*durable=*/0);
  const uint64_t origin = ledger->origin();
  const uint64_t last = std::exchange(ledger, nullptr)->position().sequence();
  const auto reconcile = [&](const Event& e) { return e.member.Reconcile(serial_, lineage, origin, reply); };
  EMBER_ASSIGN_OR_RETURN(const std::optional<uint64_t> common, parts_.member.Update(reconcile));
  epoch_ = reply.epoch();
  EMBER_RETURN_IF_ERROR(parts_.on_joined());
  if (!common) return false;
  if (*common < last || !parts_.state.is_open()) {
    parts_.member.Update([&](const Event& e) { e.member.OnPreparing(serial_); });
  }
  EMBER_ASSIGN_OR_RETURN(const bool opened, parts_.state.OpenAt(*common));
  if (!opened) return false;
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, parts_.replica.Use());
  EMBER_RETURN_IF_ERROR(database->log().MakeDurable(*common));
  parts_.member.Update([&](const Event& e) { e.member.OnStreaming(serial_, epoch_, *common); });
  return true;
}

absl::Status StandbySession::Copy(absl::string_view cause) {
  parts_.member.Update([&](const Event& e) { e.member.OnPreparing(serial_); });
  LOG(INFO) << "copying the primary " << primary_ << ": " << cause;
  spool_.reset();
  EMBER_ASSIGN_OR_RETURN(spool_, parts_.state.Copy(source_, epoch_, stop_));
  ++parts_.full_copies;
  return absl::OkStatus();
}

absl::Status StandbySession::Stream() {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, parts_.replica.Use());
  const auto set_streaming = [&](bool streaming) {
    const MutexLock lock(streaming_mutex_);
    streaming_ = streaming;
  };
  set_streaming(true);
  const absl::Cleanup end = [&] { set_streaming(false); };
  LOG(INFO) << "following the primary " << primary_ << " from record " << database->log().watermarks().appended;
  uint64_t next_offset = 0;
  while (!stop_.stop_requested()) {
    EMBER_RETURN_IF_ERROR(damage_.Check(*database));
    EMBER_RETURN_IF_ERROR(database->log().MakeDurable(UINT64_MAX));
    ReportJournaled(*database);
    if (spool_ != nullptr) {
      EMBER_RETURN_IF_ERROR(ReplaySpooled(*database, next_offset));
      continue;
    }
    uint64_t after = 0;
    const auto want_records = [&](v1::ReplicateRequest& request) {
      after = request.journaled();
      request.mutable_records()->set_next_offset(next_offset);
    };
    v1::ReplicateReply reply;
    EMBER_ASSIGN_OR_RETURN(const bool accepted, Exchange(records_client_, want_records, reply));
    if (!accepted) {
      Pause(kShortPause);
      continue;
    }
    records_answered_at_ = Clock::now();
    next_offset = reply.next_offset();
    EMBER_RETURN_IF_ERROR(FinishReplay(*database, Append(*database, after, reply)));
  }
  return absl::OkStatus();
}

absl::Status StandbySession::ReplaySpooled(Database& database, uint64_t& next_offset) {
  v1::FollowRequest request;
  *request.mutable_position() = database.ledger().position();
  request.mutable_records()->set_next_offset(next_offset);
  absl::StatusOr<v1::FollowReply> reply = spool_->Read(request);
  if (!reply.ok() || reply->records().empty()) {
    LOG_IF(WARNING, !reply.ok()) << "dropping the records that were taken ahead: " << reply.status().message();
    spool_.reset();
    return absl::OkStatus();
  }
  next_offset = reply->next_offset();
  return FinishReplay(database, ReplayReply(database, request.position().sequence(), *reply, kStandbyReplayWait));
}

absl::Status StandbySession::Append(Database& database, uint64_t after, v1::ReplicateReply& reply) {
  for (v1::Record& record : *reply.mutable_records()) {
    EMBER_RETURN_IF_ERROR(
        database.replayer().Add({.record = std::move(record), .sequence = ++after}, Clock::now() + kStandbyReplayWait));
  }
  // The next report acknowledges the records as soon as they are journaled, and they are applied meanwhile.
  const bool appended = database.log().Await(&Watermarks::appended, after, Clock::now() + kShortPause);
  return appended ? absl::OkStatus() : database.replayer().Finish(Clock::now() + kStandbyReplayWait);
}

absl::Status StandbySession::FinishReplay(Database& database, absl::Status replayed) {
  while (absl::IsUnavailable(replayed) && !stop_.stop_requested()) {
    Pause(kShortPause);
    replayed = database.replayer().Finish(Clock::now() + kStandbyReplayWait);
  }
  return replayed;
}

}  // namespace emberps::server
