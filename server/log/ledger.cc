#include "server/log/ledger.h"

#include <glog/logging.h>

#include "common/refusal.h"
#include "common/status.h"

namespace emberps::server {
namespace {

// A client that sleeps through more restarts than this is told that data may be lost.
constexpr size_t kMostEpochs = 4096;

bool IsForCatalog(const v1::WriteRequest& request) {
  return !request.has_rows() && !request.has_connect() && !request.has_disconnect();
}

}  // namespace

Ledger::Ledger(const v1::RecoveryPoint& point, std::map<uint32_t, RowCounts> stored_rows)
    : origin_(point.origin()),
      catalog_(point, std::move(stored_rows)),
      jobs_(point),
      sequence_(point.sequence()),
      requests_(point),
      epochs_(point.epochs().begin(), point.epochs().end()),
      cuts_(point.cuts().begin(), point.cuts().end()) {}

v1::RecoveryPoint Ledger::Save() const {
  const MutexLock lock(mutex_);
  v1::RecoveryPoint point;
  point.set_origin(origin_);
  point.set_sequence(sequence_);
  point.mutable_cuts()->Add(cuts_.begin(), cuts_.end());
  catalog_.Save(point);
  requests_.Save(point);
  point.mutable_epochs()->Add(epochs_.begin(), epochs_.end());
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
  if (applied || !IsForCatalog(request)) return applied;
  EMBER_ASSIGN_OR_RETURN(const bool changes, catalog_.WouldChange(request));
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
  CHECK_EQ(sequence, sequence_ + 1) << "records must be applied in order";
  sequence_ = sequence;
  if (record.epoch() != 0) {
    if (epochs_.size() == kMostEpochs) epochs_.pop_front();
    epochs_.emplace_back().set_id(record.epoch());
    epochs_.back().set_first_sequence(sequence);
  }
  if (!record.cuts().empty()) {
    cuts_.assign(record.cuts().begin(), record.cuts().end());
    cuts_.back().set_sequence(sequence);
    if (cuts_.back().name().empty()) cuts_.clear();
  }
  if (record.has_job()) jobs_.Apply(record.job());
  requests_.Apply(sequence, record.request());
  return record.request().has_rows() ? Catalog::Effects() : catalog_.Apply(record);
}

void Ledger::SkipTo(uint64_t sequence) {
  const MutexLock lock(mutex_);
  sequence_ = sequence;
  epochs_.clear();
  cuts_.clear();
}

v1::Position Ledger::position() const {
  const MutexLock lock(mutex_);
  v1::Position position;
  if (!epochs_.empty()) position.set_epoch(epochs_.back().id());
  position.set_sequence(sequence_);
  return position;
}

absl::Status Ledger::CheckPosition(const v1::Position& seen) const {
  if (seen.epoch() == 0) return absl::OkStatus();
  const MutexLock lock(mutex_);
  uint64_t last = sequence_;
  for (auto epoch = epochs_.rbegin(); epoch != epochs_.rend() && epoch->first_sequence() != 0; ++epoch) {
    if (epoch->id() == seen.epoch()) {
      if (seen.sequence() <= last) return absl::OkStatus();
      return Refuse(v1::Refusal::HISTORY_LOST, absl::StrCat("the server acknowledged changes up to number ",
                                                            seen.sequence(), ", but came back with only ", last));
    }
    last = epoch->first_sequence() - 1;
  }
  return Refuse(
      v1::Refusal::HISTORY_LOST,
      "the server came back without changes that it acknowledged: its data directory is another one, it was restored, "
      "or it crashed before they reached the disk");
}

std::vector<v1::StoredCut> Ledger::cuts() const {
  const MutexLock lock(mutex_);
  return cuts_;
}

}  // namespace emberps::server
