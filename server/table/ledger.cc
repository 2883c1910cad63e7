#include "server/table/ledger.h"

#include "common/status.h"
#include "server/table/job_change.h"

namespace emberps {
namespace {

// A client that sleeps through more restarts than this is told that data may be lost.
constexpr size_t kMostEpochs = 4096;

bool IsForCatalog(const v1::WriteRequest& request) {
  return !request.has_rows() && !request.has_connect() && !request.has_disconnect();
}

}  // namespace

Ledger::Ledger(const v1::RecoveryPoint& point, std::map<uint32_t, RowCounts> stored_rows)
    : origin_(point.origin()),
      sequence_(point.sequence()),
      catalog_(point, std::move(stored_rows)),
      clients_(point),
      epochs_(point.epochs().begin(), point.epochs().end()),
      cuts_(point.cuts().begin(), point.cuts().end()) {
  for (const v1::StoredJob& job : point.jobs()) jobs_[job.name()] = job;
}

v1::RecoveryPoint Ledger::Save() const {
  const std::lock_guard lock(mutex_);
  v1::RecoveryPoint point;
  point.set_origin(origin_);
  point.set_sequence(sequence_);
  point.mutable_cuts()->Add(cuts_.begin(), cuts_.end());
  catalog_.Save(point);
  clients_.Save(point);
  point.mutable_epochs()->Add(epochs_.begin(), epochs_.end());
  for (const auto& [name, job] : jobs_) *point.add_jobs() = job;
  return point;
}

absl::StatusOr<bool> Ledger::IsNews(const v1::Record& record) const {
  if (!record.has_request()) return true;
  const v1::WriteRequest& request = record.request();
  EMBER_RETURN_IF_ERROR(CheckPosition(request.seen()));
  const std::lock_guard lock(mutex_);
  EMBER_ASSIGN_OR_RETURN(const bool repeat, clients_.IsRepeat(request));
  if (repeat) return false;
  return IsForCatalog(request) ? catalog_.WouldChange(request) : true;
}

absl::Status Ledger::CheckReplayable(const v1::Record& record) const {
  const std::lock_guard lock(mutex_);
  return record.has_request() && IsForCatalog(record.request()) ? catalog_.WouldChange(record.request()).status()
                                                                : absl::OkStatus();
}

Catalog::Effects Ledger::Apply(uint64_t sequence, const v1::Record& record) {
  const std::lock_guard lock(mutex_);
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
  if (record.job().ended()) {
    jobs_.erase(record.job().name());
  } else if (record.has_job()) {
    ApplyJobChange(record.job(), jobs_[record.job().name()]);
  }
  clients_.Apply(sequence, record.request());
  if (record.request().has_rows()) return {};
  catalog_changed_.notify_all();
  return catalog_.Apply(record);
}

void Ledger::SkipTo(uint64_t sequence) {
  const std::lock_guard lock(mutex_);
  sequence_ = sequence;
  epochs_.clear();
  cuts_.clear();
}

v1::Position Ledger::position() const {
  const std::lock_guard lock(mutex_);
  v1::Position position;
  if (!epochs_.empty()) position.set_epoch(epochs_.back().id());
  position.set_sequence(sequence_);
  return position;
}

absl::Status Ledger::CheckPosition(const v1::Position& seen) const {
  if (seen.epoch() == 0) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  uint64_t last = sequence_;
  for (auto epoch = epochs_.rbegin(); epoch != epochs_.rend() && epoch->first_sequence() != 0; ++epoch) {
    if (epoch->id() == seen.epoch()) {
      if (seen.sequence() <= last) return absl::OkStatus();
      return absl::DataLossError(absl::StrCat("the server acknowledged changes up to number ", seen.sequence(),
                                              ", but came back with only ", last));
    }
    last = epoch->first_sequence() - 1;
  }
  return absl::DataLossError(
      "the server came back without changes that it acknowledged: its data directory is another one, it was restored, "
      "or it crashed before they reached the disk");
}

absl::StatusOr<std::shared_ptr<Table>> Ledger::FindTable(const v1::TableRef& ref) const {
  const std::lock_guard lock(mutex_);
  return catalog_.Find(ref);
}

std::vector<std::shared_ptr<Table>> Ledger::tables() const {
  const std::lock_guard lock(mutex_);
  return catalog_.tables();
}

void Ledger::AwaitFilled(const Table& table, Deadline deadline) const {
  std::unique_lock lock(mutex_);
  catalog_changed_.wait_until(lock, deadline, [&] { return table.filled || table.dropped; });
}

uint32_t Ledger::TakeKeyPrefix() {
  const std::lock_guard lock(mutex_);
  return catalog_.TakeKeyPrefix();
}

std::optional<v1::JobProgress> Ledger::ProgressOf(const std::string& job) const {
  const std::lock_guard lock(mutex_);
  const auto found = jobs_.find(job);
  return found == jobs_.end() ? std::nullopt : std::optional(found->second.progress());
}

std::vector<v1::StoredEpoch> Ledger::epochs() const {
  const std::lock_guard lock(mutex_);
  return {epochs_.begin(), epochs_.end()};
}

std::vector<v1::StoredCut> Ledger::cuts() const {
  const std::lock_guard lock(mutex_);
  return cuts_;
}

std::vector<v1::StoredJob> Ledger::jobs() const {
  const std::lock_guard lock(mutex_);
  std::vector<v1::StoredJob> all;
  all.reserve(jobs_.size());
  for (const auto& [name, job] : jobs_) all.push_back(job);
  return all;
}

}  // namespace emberps
