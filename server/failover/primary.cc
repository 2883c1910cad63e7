#include "server/failover/primary.h"

#include "server/failover/shard_record.h"

namespace emberps::server {
namespace {

// A standby that answers but takes no record for this long is removed, as when its disk is full.
constexpr std::chrono::seconds kLongestStall(10);
// The same for one that copies a restored state. Workers wait meanwhile, so it stays well within their deadline.
constexpr std::chrono::seconds kLongestRestoreStall(60);
// A member that lags by less than this is added, so changes wait about that long for it.
constexpr Milliseconds kShortLag(400);
// A member that is out of sync and silent for this long leaves the record. It registers again if it returns.
constexpr std::chrono::seconds kMemberMemory(60);
// After this long a handover goes on, although the successor lacks records that were never acknowledged.
constexpr Milliseconds kLongestDrain(400);

}  // namespace

Primary::Primary(const v1::ShardRecord& record, Rule omitted)
    : id_(record.primary()), run_(record.primary_run()), term_(record.term()), omitted_(omitted) {
  for (const uint64_t id : record.in_sync()) {
    if (id != id_) peers_[id] = {.wanted = true, .caught_up = true};
  }
  OnRecord(record);
}

void Primary::OnRecord(const v1::ShardRecord& record) {
  record_version_ = record.version();
  for (const uint64_t id : record.in_sync()) peers_.try_emplace(id);
  for (const v1::ShardRecord::Member& member : record.members()) peers_.try_emplace(member.id());
  peers_.erase(id_);
  for (auto& [id, peer] : peers_) {
    peer.proposed = false;
    peer.recorded = IsInSync(record, id);
    // Another data directory has taken its address.
    if (!HasAddress(record, id)) Dismiss(peer);
  }
  std::erase_if(peers_, [&](const auto& entry) { return !entry.second.recorded && !FindMember(record, entry.first); });
}

bool Primary::Revise(v1::ShardRecord& record) {
  const auto is_due = [](const Peer& peer) { return peer.wanted && (peer.recorded || peer.caught_up); };
  const auto is_forgotten = [](const Peer& peer) { return !peer.recorded && peer.silence > kMemberMemory; };
  const auto differs = [&](const auto& entry) {
    return is_due(entry.second) != entry.second.recorded || is_forgotten(entry.second);
  };
  if (std::ranges::none_of(peers_, differs)) return false;
  record.clear_in_sync();
  record.add_in_sync(id_);
  for (auto& [id, peer] : peers_) {
    if (!is_due(peer)) continue;
    record.add_in_sync(id);
    peer.proposed = true;
  }
  EraseIf(*record.mutable_members(), [&](const v1::ShardRecord::Member& member) {
    return member.id() != id_ && is_forgotten(peers_.at(member.id()));
  });
  return true;
}

bool Primary::Awaits(const Peer& peer) const {
  if (omitted_ == Rule::kAwaitBeforeAdding) return peer.recorded;
  if (omitted_ == Rule::kRecordBeforeRemoving) return peer.wanted;
  return peer.wanted || peer.recorded || (peer.proposed && omitted_ != Rule::kAwaitWhileUnknown);
}

void Primary::Dismiss(Peer& peer) {
  peer.wanted = false;
  peer.caught_up = false;
  peer.goal.reset();
  peer.mark.reset();
  peer.stall = {};
}

void Primary::Tick(Clock::duration elapsed, uint64_t appended) {
  for (auto& [id, peer] : peers_) {
    peer.silence += elapsed;
    peer.mark_age += elapsed;
    if (peer.wanted && epoch_ != 0 && peer.journaled < appended) peer.stall += elapsed;
    if (peer.silence > kSuspicion || peer.stall > (restoring_ ? kLongestRestoreStall : kLongestStall)) Dismiss(peer);
  }
  if (phase_ >= Phase::kDraining) handing_over_for_ += elapsed;
  Advance(appended);
}

void Primary::OnReport(const v1::ReplicateRequest& report, uint64_t appended, Clock::time_point now,
                       v1::ReplicateReply& reply) {
  if (const auto found = peers_.find(report.member()); found != peers_.end()) {
    Peer& peer = found->second;
    peer.silence = {};
    if (const Clock::time_point granted{Clock::duration(report.lease())}; report.lease() != 0 && granted <= now) {
      peer.lease_end = std::max(peer.lease_end, granted + kUsableLease);
    }
    peer.streaming = report.state() == v1::ReplicateRequest::STREAMING && epoch_ != 0 && report.epoch() == epoch_ &&
                     report.journaled() <= appended;
    if (peer.streaming) OnProgress(peer, report.journaled(), appended);
    const bool is_away = report.state() == v1::ReplicateRequest::PREPARING && !restoring_;
    if (is_away || report.state() == v1::ReplicateRequest::UNFIT) Dismiss(peer);
  }
  Advance(appended);
  reply.set_term(term_);
  reply.set_primary_run(run_);
  reply.set_epoch(epoch_);
  reply.set_clock(now.time_since_epoch().count());
  reply.set_appended(appended);
  reply.set_replicated(replicated_);
  reply.set_record_version(record_version_);
  reply.set_successor(successor_);
  reply.set_stays(stays_);
}

void Primary::OnProgress(Peer& peer, uint64_t journaled, uint64_t appended) {
  if (journaled > peer.journaled || journaled == appended) peer.stall = {};
  peer.journaled = std::max(peer.journaled, journaled);
  if (peer.wanted) {
    // The log has waited for this member since an earlier call, so whatever it acknowledged without it is appended.
    if (!peer.goal) peer.goal = appended;
    peer.caught_up |= peer.journaled >= *peer.goal;
  } else if (!peer.mark || journaled >= *peer.mark) {
    peer.wanted = journaled == appended || (peer.mark && peer.mark_age < kShortLag);
    peer.mark = appended;
    peer.mark_age = {};
  }
}

void Primary::Advance(uint64_t appended) {
  if (epoch_ != 0) replicated_ = std::max(replicated_, std::min(appended, replication_limit()));
  if (established()) restoring_ = false;
  if (phase_ != Phase::kDraining) return;
  const uint64_t best = BestSuccessor();
  if (best == 0) return;
  if (handing_over_for_ <= kLongestDrain && !(last_record_ && peers_.at(best).journaled >= *last_record_)) return;
  successor_ = best;
  // A member that is still ending its calls could not follow yet, and the successor would wait for it.
  stays_ &= last_record_.has_value();
  phase_ = Phase::kResigned;
}

void Primary::OnStarted(const v1::Position& last) {
  phase_ = Phase::kActive;
  epoch_ = last.epoch();
  first_record_ = last.sequence();
  Advance(last.sequence());
}

void Primary::OnRestoring() {
  phase_ = Phase::kStarting;
  restoring_ = true;
  epoch_ = 0;
  replicated_ = 0;
  for (auto& [id, peer] : peers_) {
    // One that is only being added has no part in the promise, and starts over.
    if (!peer.recorded) Dismiss(peer);
    peer.streaming = false;
    peer.journaled = 0;
    peer.mark.reset();
  }
}

uint64_t Primary::replication_limit() const {
  uint64_t limit = UINT64_MAX;
  if (omitted_ == Rule::kAwaitEveryMember) return limit;
  for (const auto& [id, peer] : peers_) {
    if (Awaits(peer)) limit = std::min(limit, peer.journaled);
  }
  return limit;
}

Clock::time_point Primary::lease_end() const {
  Clock::time_point end = Clock::time_point::max();
  if (omitted_ == Rule::kReadUnderLease) return end;
  for (const auto& [id, peer] : peers_) {
    if (omitted_ == Rule::kLeaseWhileAdding ? peer.recorded : Awaits(peer)) end = std::min(end, peer.lease_end);
  }
  return end;
}

uint32_t Primary::copies() const {
  return 1 + std::ranges::count_if(peers_, [](const auto& entry) { return entry.second.recorded; });
}

uint64_t Primary::BestSuccessor() const {
  uint64_t best = 0;
  for (const auto& [id, peer] : peers_) {
    if (!peer.recorded || !peer.wanted || !peer.streaming || peer.silence > kLease) continue;
    if (best == 0 || peer.journaled > peers_.at(best).journaled) best = id;
  }
  return best;
}

void Primary::Drain(bool stays) {
  phase_ = Phase::kDraining;
  stays_ = stays;
}

void Primary::OnDrained(uint64_t last) {
  last_record_ = last;
  Advance(last);
}

}  // namespace emberps::server
