#include "server/failover/standby.h"

#include "server/failover/shard_record.h"

namespace emberps::server {

Standby::Standby(const v1::ShardRecord& record, uint64_t id, Clock::time_point now)
    : id_(id), term_(record.term()), primary_run_(record.primary_run()), grace_end_(now + kLease) {
  const v1::ShardRecord::Member* primary = FindMember(record, record.primary());
  if (primary != nullptr && primary->id() != id) address_ = primary->address();
  refused_ = address_.empty();
  OnRecord(record);
}

void Standby::OnRecord(const v1::ShardRecord& record) {
  const v1::ShardRecord::Member* primary = FindMember(record, record.primary());
  if (primary == nullptr || primary->run() != primary_run_ || primary->address().empty()) refused_ = true;
}

v1::ReplicateRequest Standby::MakeReport() const {
  v1::ReplicateRequest report;
  report.set_member(id_);
  report.set_term(term_);
  report.set_primary_run(primary_run_);
  report.set_state(state_);
  report.set_epoch(epoch_);
  report.set_journaled(journaled_);
  report.set_lease(lease_);
  return report;
}

bool Standby::OnReply(const v1::ReplicateReply& reply) {
  if (reply.term() != term_ || reply.primary_run() != primary_run_) return false;
  silence_ = {};
  refused_ = false;
  lease_ = std::max(lease_, reply.clock());
  appended_ = reply.appended();
  if (reply.successor() != 0) {
    successor_ = reply.successor();
    stays_ = reply.stays();
  }
  if (state_ != v1::ReplicateRequest::STREAMING || reply.epoch() == 0) return true;
  if (reply.epoch() == epoch_) {
    replicated_ = std::max(replicated_, reply.replicated());
  } else {
    Leave(v1::ReplicateRequest::JOINING);
  }
  return true;
}

void Standby::Leave(State state) {
  state_ = state;
  epoch_ = 0;
  journaled_ = 0;
  replicated_ = 0;
}

void Standby::BeginStreaming(uint64_t epoch, uint64_t journaled) {
  state_ = v1::ReplicateRequest::STREAMING;
  epoch_ = epoch;
  journaled_ = journaled;
}

bool Standby::SuspectsPrimary(bool eager, Clock::time_point now) const {
  return silence_ > kSuspicion || (eager && refused_ && now >= grace_end_);
}

}  // namespace emberps::server
