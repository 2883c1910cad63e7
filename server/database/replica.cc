#include "server/database/replica.h"

#include <glog/logging.h>

#include "common/status.h"

namespace emberps::server {
namespace {

void CheckTransition(Role from, Role to) {
  using enum Role;
  static const std::map<Role, std::set<Role>> kNext = {{kStarting, {kRecovered, kServing, kFailed}},
                                                       {kRecovered, {kPrimary, kFollower, kFailed}},
                                                       {kPrimary, {kReplacing, kStopped}},
                                                       {kFollower, {kReplacing, kStopped}},
                                                       {kReplacing, {kRecovered, kPrimary, kFollower, kFailed}},
                                                       {kServing, {kStopped}},
                                                       {kFailed, {kStopped}},
                                                       {kStopped, {}}};
  CHECK(kNext.at(from).contains(to)) << "role " << static_cast<int>(from) << " cannot become " << static_cast<int>(to);
}

}  // namespace

absl::Status Replica::Enter(Role role, const absl::Status& outcome) {
  if (!outcome.ok()) {
    role = Role::kFailed;
    failure_ = absl::UnavailableError(absl::StrCat("the server must be restarted: ", outcome.message()));
  }
  CheckTransition(std::exchange(role_, role), role);
  return outcome;
}

Role Replica::role() const {
  const MutexLock lock(mutex_);
  return role_;
}

absl::Status Replica::Recover() {
  CheckTransition(role(), Role::kRecovered);
  const absl::Status settled = data_dir_.Settle();
  auto database = settled.ok() ? Database::Open(data_dir_.state(), options_) : settled;
  const MutexLock lock(mutex_);
  if (database.ok()) database_.swap(*database);
  return Enter(Role::kRecovered, database.status());
}

absl::Status Replica::Become(Role role) {
  MutexLock lock(mutex_);
  CheckTransition(role_, role);
  Database* database = database_.get();
  lock.Unlock();
  if (role == Role::kFollower) database->BecomeFollower();
  const absl::Status begun = role == Role::kPrimary ? database->BecomePrimary() : absl::OkStatus();
  lock.Lock();
  return Enter(role, begun);
}

absl::StatusOr<std::shared_ptr<Database>> Replica::UseFor(bool changes) {
  const MutexLock lock(mutex_);
  if (role_ == Role::kServing) return absl::FailedPreconditionError("it serves a checkpoint, and is read-only");
  if (changes && role_ != Role::kPrimary && !options_.follow.empty()) {
    return absl::FailedPreconditionError(absl::StrCat("it follows ", options_.follow, ", and is read-only"));
  }
  if (role_ != Role::kPrimary && role_ != Role::kFollower) {
    return failure_.ok() ? absl::UnavailableError("the server's tables are being replaced") : failure_;
  }
  ++users_;
  return std::shared_ptr<Database>(database_.get(), [this](Database*) {
    const MutexLock done(mutex_);
    if (--users_ == 0) unused_.NotifyAll();
  });
}

absl::Status Replica::Replace(absl::FunctionRef<absl::Status(const Ledger& replaced)> seal) {
  MutexLock lock(mutex_);
  EMBER_RETURN_IF_ERROR(failure_);
  const Role resumed = role_;
  EMBER_RETURN_IF_ERROR(Enter(Role::kReplacing));
  // Needs no deadline: each user is a request, which has one.
  while (users_ > 0) unused_.Wait(mutex_);
  std::unique_ptr<Database> old = std::move(database_);
  lock.Unlock();

  absl::Status status = seal(old->ledger());
  if (status.ok()) status = data_dir_.CommitIncoming();
  if (!status.ok() && !data_dir_.HasCommitted()) {
    lock.Lock();
    database_ = std::move(old);
    status.Update(Enter(resumed));
    return status;
  }
  old.reset();
  EMBER_RETURN_IF_ERROR(Recover());
  return Become(resumed);
}

bool Replica::NeedsRestart() const {
  const MutexLock lock(mutex_);
  return role_ == Role::kFailed || (database_ && database_->log().journal().broken());
}

absl::Status Replica::Close() {
  const MutexLock lock(mutex_);
  EMBER_RETURN_IF_ERROR(Enter(Role::kStopped));
  return database_ && failure_.ok() ? database_->Close() : failure_;
}

}  // namespace emberps::server
