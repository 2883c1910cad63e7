#include "server/node/follower_role.h"

#include <glog/logging.h>

#include <deque>
#include <thread>

#include "common/status.h"
#include "emberps_v1/status.pb.h"
#include "server/node/checkpoint_queries.h"
#include "server/node/followed_server.h"
#include "server/node/training_role.h"

namespace emberps {
namespace {

constexpr Milliseconds kFollowPause(100);
// After a refusal, which will not pass by itself, or a copy that failed, which is costly for the source.
constexpr Milliseconds kLongFollowPause(2000);

// Whether the source's history has left the follower's behind.
bool NeedsCopy(const absl::Status& status) { return absl::IsDataLoss(status) || absl::IsOutOfRange(status); }

class FollowerRole final : public TrainingRole {
 public:
  FollowerRole(std::unique_ptr<Node> opened, FollowedServer source, uint64_t copies)
      : TrainingRole(std::move(opened)), source_(std::move(source)) {
    status_.set_source(node().options().follow);
    status_.set_copies(copies);
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  }

  absl::Status Describe(bool brief, v1::ServerStatus& status) override {
    EMBER_RETURN_IF_ERROR(TrainingRole::Describe(brief, status));
    status.clear_jobs();
    const std::lock_guard lock(mutex_);
    *status.mutable_follower() = status_;
    // A source with nothing new answers within two seconds.
    const bool current = status_.lag_records() == 0 && status_.error().empty() && SecondsSince(last_current_) < 3;
    status.mutable_follower()->set_lag_s(current && contacted_ ? 0 : SecondsSince(last_current_));
    return absl::OkStatus();
  }

  absl::Status Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply,
                          Deadline /*deadline*/) override {
    return IsCheckpointQuery(request) ? AnswerCheckpointQuery(node().options().checkpoint_dir, request, reply)
                                      : UseForTraining().status();
  }

  absl::StatusOr<std::shared_ptr<Node::State>> UseForTraining() override {
    return absl::FailedPreconditionError(absl::StrCat("it follows ", node().options().follow, ", and is read-only"));
  }

  absl::Status Close() override {
    thread_ = {};
    return TrainingRole::Close();
  }

 private:
  void Run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      absl::Status status = TakeRecords(stop);
      const bool copies = NeedsCopy(status);
      if (copies) status = CopyAfresh(status, stop);
      std::unique_lock lock(mutex_);
      if (stop.stop_requested()) return;
      LOG_IF(WARNING, !status.ok() && status.message() != status_.error())
          << "cannot follow " << status_.source() << ": " << status.message();
      LOG_IF(INFO, status.ok() && !status_.error().empty()) << "following " << status_.source() << " again";
      status_.set_error(std::string(status.message()));
      if (status.ok()) continue;
      std::condition_variable_any().wait_for(lock, stop, MayPass(status) && !copies ? kFollowPause : kLongFollowPause,
                                             [] { return false; });
    }
  }

  absl::Status TakeRecords(const std::stop_token& stop) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Node::State> state, node().Use());
    Database& database = *state->database;
    // A record that is half taken must not give way to another of its number, from a source that has lost it.
    EMBER_RETURN_IF_ERROR(TakePending(database));
    v1::FollowRequest request;
    *request.mutable_position() = database.ledger().position();
    request.set_origin(database.ledger().origin());
    request.mutable_records()->set_next_offset(next_offset_);
    // With no epoch to check, the source would take this server's position on trust.
    if (request.position().epoch() == 0) return absl::DataLossError("this server's history has a gap");
    EMBER_ASSIGN_OR_RETURN(v1::FollowReply reply, source_.Call(request, stop));
    const Clock::time_point answered = Clock::now();
    const auto note_lag = [&] {
      const std::lock_guard lock(mutex_);
      contacted_ = true;
      status_.set_lag_records(reply.sequence() - std::min(reply.sequence(), database.ledger().position().sequence()));
      if (status_.lag_records() == 0) last_current_ = answered;
    };
    // A source that waited for these records had nothing else for this server until just now.
    if (std::lock_guard lock(mutex_); contacted_ && status_.lag_records() == 0 && status_.error().empty())
      last_current_ = answered;
    note_lag();
    std::ranges::move(*reply.mutable_records(), std::back_inserter(pending_));
    next_offset_ = reply.next_offset();
    EMBER_RETURN_IF_ERROR(TakePending(database));
    note_lag();
    return absl::OkStatus();
  }

  absl::Status TakePending(Database& database) {
    for (; !pending_.empty(); pending_.pop_front()) {
      absl::Status taken = database.Follow(pending_.front(), Clock::now() + std::chrono::seconds(1));
      if (taken.ok()) continue;
      if (MayPass(taken)) return taken;
      pending_.clear();
      // This server's own trouble is no reason for a copy.
      return absl::InternalError(taken.message());
    }
    return absl::OkStatus();
  }

  absl::Status CopyAfresh(const absl::Status& cause, const std::stop_token& stop) {
    EMBER_ASSIGN_OR_RETURN(const v1::RecoveryPoint point, source_.Begin(stop));
    EMBER_RETURN_IF_ERROR(CheckRelated(point));
    LOG(WARNING) << "copying " << node().options().follow << " afresh: " << cause.message();
    {
      const std::lock_guard lock(mutex_);
      status_.set_error(absl::StrCat("copying afresh: ", cause.message()));
    }
    EMBER_RETURN_IF_ERROR(source_.Copy(point, node().data_dir().incoming(), stop));
    EMBER_RETURN_IF_ERROR(node().Replace([](const Ledger&) { return absl::OkStatus(); }));
    const std::lock_guard lock(mutex_);
    status_.set_copies(status_.copies() + 1);
    contacted_ = false;
    return absl::OkStatus();
  }

  // A source that has lost its disk must not wipe out the one copy that is left.
  absl::Status CheckRelated(const v1::RecoveryPoint& point) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Node::State> state, node().Use());
    const Ledger& ledger = state->database->ledger();
    const std::vector<v1::StoredEpoch> own = ledger.epochs();
    if (ledger.tables().empty() ||
        std::ranges::find_first_of(own, point.epochs(), {}, &v1::StoredEpoch::id, &v1::StoredEpoch::id) != own.end()) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(
        "it shares no history with this server, as after a lost disk, so this server keeps what it has; to copy it "
        "all the same, start this one on an empty data directory");
  }

  const FollowedServer source_;
  uint64_t next_offset_ = 0;
  std::deque<std::string> pending_;

  // Guards the next three.
  std::mutex mutex_;
  v1::FollowerStatus status_;
  bool contacted_ = false;
  Clock::time_point last_current_ = Clock::now();

  std::jthread thread_;
};

absl::Status CopyAtStart(const FollowedServer& source, const DataDir& data_dir) {
  for (absl::Status last;; std::this_thread::sleep_for(kFollowPause)) {
    const absl::StatusOr<v1::RecoveryPoint> point = source.Begin({});
    absl::Status status = point.ok() ? source.Copy(*point, data_dir.incoming(), {}) : point.status();
    if (status.ok()) return data_dir.CommitIncoming();
    if (!MayPass(status) && !NeedsCopy(status)) return status;
    LOG_IF(WARNING, std::exchange(last, status) != status) << "waiting for the server to follow: " << status.message();
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Role>> OpenFollowerRole(const ServerOptions& options, DataDir data_dir) {
  EMBER_ASSIGN_OR_RETURN(FollowedServer source, FollowedServer::At(options.follow, options.shard));
  const bool copies = !data_dir.used();
  if (copies) EMBER_RETURN_IF_ERROR(WithContext(CopyAtStart(source, data_dir), "cannot follow " + options.follow));
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<Node> node, Node::Open(options, std::move(data_dir)));
  return std::make_unique<FollowerRole>(std::move(node), std::move(source), copies ? 1 : 0);
}

}  // namespace emberps
