// How a Database cuts its history for a save.
#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "common/text.h"
#include "emberps_v1/status.pb.h"
#include "server/table/database.h"

namespace emberps {
namespace {

// For a saver to come back with the steps to cut after. It may have died.
constexpr std::chrono::seconds kHoldTime(10);
// For a round of write-back to end.
constexpr std::chrono::minutes kCutTime(10);

// The step that the job has applied, or is in the middle of.
uint64_t FurthestStep(const v1::JobProgress& progress) { return std::max(progress.step(), progress.partial().step()); }

}  // namespace

Database::JobSteps Database::HoldSteps(const std::vector<std::string>& jobs) {
  const std::lock_guard order(order_mutex_);
  held_steps_.clear();
  for (const std::string& job : jobs)
    held_steps_[job] = FurthestStep(ledger_->ProgressOf(job).value_or(v1::JobProgress()));
  held_until_ = Clock::now() + kHoldTime;
  return held_steps_;
}

bool Database::HoldsStep(const std::string& job, uint64_t step) {
  const std::lock_guard order(order_mutex_);
  return IsHeld(job, step);
}

bool Database::IsHeld(const v1::Record& record) const {
  return record.job().has_progress() && IsHeld(record.job().name(), FurthestStep(record.job().progress()));
}

bool Database::IsHeld(const std::string& job, uint64_t step) const {
  const auto held = held_steps_.find(job);
  return held != held_steps_.end() && step > held->second && Clock::now() < held_until_;
}

void Database::SetHold(const JobSteps& steps, Deadline until) {
  const std::lock_guard order(order_mutex_);
  held_steps_ = steps;
  held_until_ = until;
  order_changed_.notify_all();
}

absl::Status Database::AwaitSteps(const JobSteps& steps) {
  std::unique_lock order(order_mutex_);
  for (const auto& held : steps) {
    const auto progress = [&] { return ledger_->ProgressOf(held.first); };
    // Another server has applied that step, so every share of it is on its way here.
    order_changed_.wait_for(order, 3 * kHoldTime, [&] { return !progress() || progress()->step() >= held.second; });
    if (!progress() || (progress()->step() == held.second && FurthestStep(*progress()) == held.second)) continue;
    return absl::AbortedError(absl::StrCat("the servers cannot all cut after step ", held.second, " of job ",
                                           Quoted(held.first), ": this one is at step ", progress()->step()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Cut>> Database::MakeCut(const v1::StoredCut& save,
                                                       const std::optional<v1::StoredCut>& base, bool incremental,
                                                       const JobSteps& steps) {
  SetHold(steps, Clock::now() + kCutTime);
  absl::Cleanup release = [this] { ReleaseSteps(); };
  EMBER_RETURN_IF_ERROR(AwaitSteps(steps));

  v1::Record record;
  if (base) *record.add_cuts() = *base;
  *record.add_cuts() = save;
  const std::string payload = record.SerializeAsString();
  const FrameHeader header = FrameHeader::For(payload);
  auto cut = std::make_unique<Cut>();
  cut->after = base && incremental ? base->sequence() : 0;

  // With write-back kept out, RocksDB stands still and no changed row leaves the cache.
  const std::lock_guard round(round_mutex_);
  std::unique_lock order(order_mutex_);
  if (base && ledger_->cuts().empty()) {
    // The steps stay held for the caller's second try.
    std::move(release).Cancel();
    return absl::NotFoundError("the last save's cut has been forgotten");
  }
  // It does not wait for room, which would take a round: this one small record may overdraw the journal.
  cut->sequence = ledger_->position().sequence() + 1;
  EMBER_RETURN_IF_ERROR(Append(cut->sequence, header, payload));
  Number(cut->sequence, record);
  MarkApplied(cut->sequence);
  AwaitApplied(cut->sequence);
  v1::CacheStatus cache;
  cache_->Describe(cache);
  EMBER_ASSIGN_OR_RETURN(cut->spill,
                         RowSpill::Create(folder_, options_.shard, cache.unwritten_bytes(), cut->after, cut->sequence));
  cache_->BeginSpill(cut->spill);
  for (const std::shared_ptr<Table>& table : ledger_->tables()) {
    cut->tables.push_back({table->Save(), table->row_floats, table->counts()});
  }
  order.unlock();
  std::move(release).Invoke();

  cut->stored = std::make_unique<RowStore::Snapshot>(*store_);
  cache_->FinishSpill();
  return cut;
}

}  // namespace emberps
