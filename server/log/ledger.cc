#include "server/log/ledger.h"

#include "common/status.h"
#include "common/table_spec.h"

namespace emberps::server {
namespace {

bool IsForCatalog(const v1::WriteRequest& request) {
  return !request.has_rows() && !request.has_connect() && !request.has_disconnect() && !request.has_fence() &&
         !request.has_record_roster();
}

}  // namespace

absl::StatusOr<v1::RecoveryPoint> ParseRecoveryPoint(const std::string& bytes) {
  v1::RecoveryPoint point;
  if (!point.ParseFromString(bytes)) return absl::DataLossError("the stored recovery point is damaged");
  for (const v1::StoredTable& table : point.tables()) EMBER_RETURN_IF_ERROR(ValidateSpec(table.spec()));
  return point;
}

Ledger::Ledger(const v1::RecoveryPoint& point, std::map<uint32_t, RowCounts> stored_rows)
    : origin_(point.origin()),
      catalog_(point, std::move(stored_rows)),
      jobs_(point),
      history_(point),
      requests_(point),
      cuts_(point.cuts().begin(), point.cuts().end()) {}

v1::RecoveryPoint Ledger::Save() const {
  const MutexLock lock(mutex_);
  v1::RecoveryPoint point;
  point.set_origin(origin_);
  history_.Save(point);
  point.mutable_cuts()->Add(cuts_.begin(), cuts_.end());
  catalog_.Save(point);
  requests_.Save(point);
  jobs_.Save(point);
  return point;
}

absl::StatusOr<bool> Ledger::IsDuplicate(const v1::Record& record) const {
  if (record.has_job()) return jobs_.IsDuplicate(record.job());
  const v1::WriteRequest& request = record.request();
  EMBER_RETURN_IF_ERROR(CheckPosition(request.seen()));
  const MutexLock lock(mutex_);
  if (record.cuts_size() > 1 && cuts_.empty()) return absl::NotFoundError("the last save's cut has been forgotten");
  if (!record.has_request()) return false;
  EMBER_ASSIGN_OR_RETURN(const bool applied, requests_.IsDuplicate(request));
  if (applied || !(IsForCatalog(request) || request.has_record_roster())) return applied;
  EMBER_ASSIGN_OR_RETURN(const bool changes, request.has_record_roster() ? history_.WouldChange(request.record_roster())
                                                                         : catalog_.WouldChange(request));
  return !changes;
}

absl::Status Ledger::CheckReplayable(const v1::Record& record) const {
  if (!record.has_request() || !IsForCatalog(record.request())) return absl::OkStatus();
  const auto shares_keys = [&](const auto& table) { return table->key_prefix == record.key_prefix(); };
  if (record.request().has_create_table() && std::ranges::any_of(catalog_.tables(), shares_keys)) {
    return absl::DataLossError("it gives a new table the keys of another");
  }
  return catalog_.WouldChange(record.request()).status();
}

Catalog::Effects Ledger::Apply(uint64_t sequence, const v1::Record& record) {
  const MutexLock lock(mutex_);
  history_.Apply(sequence, record);
  if (const v1::Roster& roster = record.request().record_roster(); roster.overrules()) origin_ = roster.origin();
  if (!record.cuts().empty()) {
    cuts_.assign(record.cuts().begin(), record.cuts().end());
    cuts_.back().set_sequence(sequence);
    if (cuts_.back().name().empty()) cuts_.clear();
  }
  if (record.has_job()) jobs_.Apply(record.job());
  requests_.Fence(sequence, record.job().replaced());
  requests_.Apply(sequence, record.request());
  return record.request().has_rows() ? Catalog::Effects() : catalog_.Apply(record);
}

void Ledger::SkipTo(uint64_t sequence) {
  const MutexLock lock(mutex_);
  history_.SkipTo(sequence);
  cuts_.clear();
}

v1::Position Ledger::position() const {
  const MutexLock lock(mutex_);
  return history_.position();
}

absl::Status Ledger::CheckPosition(const v1::Position& seen) const {
  if (seen.epoch() == 0) return absl::OkStatus();
  const MutexLock lock(mutex_);
  return history_.CheckPosition(seen);
}

v1::Lineage Ledger::lineage(uint64_t durable) const {
  const MutexLock lock(mutex_);
  return history_.Describe(durable);
}

Ledger::Outline Ledger::outline() const {
  const MutexLock lock(mutex_);
  return {history_.position().sequence(), history_.identity(), history_.rewinds(), history_.pristine(),
          !catalog_.empty()};
}

absl::Status Ledger::CheckNotFenced(uint64_t client) const {
  const MutexLock lock(mutex_);
  return requests_.CheckNotFenced(client);
}

std::vector<v1::StoredCut> Ledger::cuts() const {
  const MutexLock lock(mutex_);
  return cuts_;
}

}  // namespace emberps::server
