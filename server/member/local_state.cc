#include "server/member/local_state.h"

#include <glog/logging.h>

#include "common/status.h"
#include "common/text.h"
#include "server/database/closed_state.h"
#include "server/replication/copy.h"

namespace emberps::server {
namespace {

std::shared_ptr<const Ledger> LedgerAt(const v1::RecoveryPoint& point) {
  return std::make_shared<const Ledger>(point, StoredCounts());
}

}  // namespace

absl::StatusOr<LocalState> LocalState::Read(Replica& replica) {
  const DataDir& data_dir = replica.data_dir();
  EMBER_RETURN_IF_ERROR(data_dir.CheckComplete());
  if (!data_dir.used()) return LocalState(replica, LedgerAt({}));
  absl::StatusOr<std::unique_ptr<Ledger>> ledger = ReadFinalLedger(data_dir.state());
  EMBER_RETURN_IF_ERROR(WithContext(ledger.status(), Quoted(data_dir.state().string())));
  return LocalState(replica, *std::move(ledger));
}

std::shared_ptr<const Ledger> LocalState::ledger() {
  if (closed_) return closed_;
  // Only this object's user replaces the database, and a replica that has failed is not used again.
  const std::shared_ptr<Database> database = replica_->Use().value();
  return {database, &database->ledger()};
}

void LocalState::Close() {
  if (closed_) return;
  std::shared_ptr<const Ledger> closed = LedgerAt(ledger()->Save());
  replica_->Unload();
  closed_ = std::move(closed);
}

absl::Status LocalState::Recover() {
  EMBER_RETURN_IF_ERROR(replica_->Recover());
  closed_.reset();
  return absl::OkStatus();
}

absl::Status LocalState::Open() {
  if (is_open()) {
    const auto finish = [&] { return replica_->Use().value()->replayer().Finish(Clock::now() + Milliseconds(200)); };
    // The first may report a record that was never appended.
    absl::Status finished = finish();
    if (!finished.ok()) finished = finish();
    if (finished.ok()) return finished;
    // Recovery is free to write back, and so can finish a record that is larger than the cache.
    LOG(WARNING) << "recovering anew: " << finished.message();
    Close();
  }
  return Recover();
}

absl::StatusOr<bool> LocalState::OpenAt(uint64_t last) {
  if (const uint64_t end = ledger()->position().sequence(); end > last) {
    Close();
    EMBER_ASSIGN_OR_RETURN(const bool cut, CutStateAfter(replica_->data_dir().state(), last));
    if (!cut) return false;
    LOG(INFO) << "records " << last + 1 << " to " << end << " are not the primary's, and have been cut off";
  }
  EMBER_RETURN_IF_ERROR(Open());
  if (replica_->role() == Role::kRecovered) EMBER_RETURN_IF_ERROR(replica_->Become(Role::kFollower));
  // A store is ahead of its journal if that was given up at some damage.
  return replica_->Use().value()->newest_stored() <= last;
}

absl::StatusOr<std::unique_ptr<Spool>> LocalState::Copy(Source& source, uint64_t epoch, const std::stop_token& stop) {
  EMBER_ASSIGN_OR_RETURN(const v1::FollowReply begun, source.Begin(0, stop));
  if (begun.point().epochs().rbegin()->id() != epoch) {
    return absl::UnavailableError("the primary's history has changed since it was compared with this member's");
  }
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<Spool> spool, CopySource(source, begun.point(), replica_->data_dir(), stop));
  EMBER_RETURN_IF_ERROR(TakeIncoming());
  return spool;
}

absl::Status LocalState::TakeIncoming() {
  if (is_open()) return replica_->Replace([](const Ledger&) { return absl::OkStatus(); });
  const absl::Status committed = replica_->data_dir().CommitIncoming();
  if (!replica_->data_dir().HasCommitted()) EMBER_RETURN_IF_ERROR(committed);
  EMBER_RETURN_IF_ERROR(Recover());
  return replica_->Become(Role::kFollower);
}

absl::Status LocalState::Discard() {
  if (replica_->role() == Role::kRecovered) EMBER_RETURN_IF_ERROR(replica_->Become(Role::kFollower));
  Close();
  EMBER_RETURN_IF_ERROR(replica_->data_dir().Clear());
  closed_ = LedgerAt({});
  return absl::OkStatus();
}

}  // namespace emberps::server
