#include "server/member/shared_member.h"

namespace emberps::server {
namespace {

LogState StateOf(const Ledger& ledger, bool open) {
  const Ledger::Outline outline = ledger.outline();
  return {.identity = outline.identity,
          .rewinds = outline.rewinds,
          .last = outline.sequence,
          .has_tables = outline.has_tables,
          .pristine = outline.pristine,
          .open = open,
          .transit = outline.transit,
          .pause = outline.pause};
}

}  // namespace

SharedMember::SharedMember(Member::Options options, v1::MemberState stored, bool distrusted, const Ledger& closed,
                           Replica& replica)
    : replica_(replica),
      log_(StateOf(closed, /*open=*/false)),
      member_(std::move(options), std::move(stored), distrusted, log_, Clock::now()) {}

void SharedMember::ReadLog() {
  log_.open = false;
  if (const auto database = replica_.Use(); database.ok()) log_ = StateOf((*database)->ledger(), /*open=*/true);
}

void SharedMember::Publish() {
  const uint64_t limit = unlimited_ ? UINT64_MAX : member_.replication_limit();
  if (std::exchange(published_limit_, limit) != limit) replica_.LimitReplicated(limit);
  const uint64_t serial = member_.assignment().serial;
  if (std::exchange(published_serial_, serial) != serial && !stopping_) {
    std::exchange(assignment_ended_, {}).request_stop();
  }
  changed_.NotifyAll();
}

void SharedMember::Settle(Settled& settled) {
  const Clock::time_point now = Clock::now();
  for (auto next = waits_.begin(); next != waits_.end();) {
    const auto wait = next++;
    wait->outcome = wait->check(member_, log_, now >= wait->deadline);
    if (wait->outcome) settled.waits.splice(settled.waits.end(), waits_, wait);
  }
}

void SharedMember::When(Deadline deadline, Check check, Done done) {
  MutexLock lock(mutex_);
  std::optional<absl::Status> outcome = check(member_, log_, Clock::now() >= deadline);
  if (!outcome) return waits_.push_back({deadline, std::move(check), std::move(done)});
  lock.Unlock();
  done(*std::move(outcome));
}

absl::Status SharedMember::Await(Deadline deadline, absl::FunctionRef<absl::Status(const Member&)> check) const {
  const MutexLock lock(mutex_);
  while (true) {
    absl::Status status = check(member_);
    if (!absl::IsUnavailable(status) || !changed_.WaitUntil(mutex_, deadline)) return status;
  }
}

v1::MemberState SharedMember::state() const {
  const MutexLock lock(mutex_);
  return member_.state();
}

std::pair<Member::Assignment, std::stop_token> SharedMember::assignment() const {
  const MutexLock lock(mutex_);
  return {member_.assignment(), assignment_ended_.get_token()};
}

void SharedMember::StopAssignments() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  assignment_ended_.request_stop();
}

void SharedMember::OnDiscarded(uint64_t serial) {
  Update([&](const Event& e) {
    mutex_.AssumeHeld();
    log_ = {};
    e.member.OnDiscarded(serial, e.now);
  });
}

void SharedMember::SetUnlimited(bool unlimited) {
  const MutexLock lock(mutex_);
  unlimited_ = unlimited;
  Publish();
}

}  // namespace emberps::server
