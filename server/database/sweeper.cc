#include "server/database/sweeper.h"

#include <glog/logging.h>

#include <ctime>

#include "common/packed.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps::server {

BackgroundTask::Pause Sweeper::Run() {
  std::map<uint32_t, Schedule> schedules;
  for (const std::shared_ptr<Table>& table : ledger_.catalog().tables()) {
    if (stop_) break;
    Schedule& schedule = schedules[table->key_prefix] = schedules_[table->key_prefix];
    const absl::Status status =
        first_run_ ? cache_.Preload(table->key_prefix, table->row_floats, table->rows, stop_) : Sweep(*table, schedule);
    LOG_IF(WARNING, !status.ok() && !stop_ && !table->dropped)
        << "a pass over table " << Quoted(table->spec.name()) << " has failed: " << status.message();
  }
  schedules_ = std::move(schedules);
  first_run_ = false;
  return Milliseconds(500);
}

absl::Status Sweeper::Sweep(Table& table, Schedule& schedule) {
  const std::chrono::seconds lifetime(table.serving_copy ? 0 : table.spec.expire_after_s());
  if (lifetime.count() > 0 && applier_ != nullptr && Clock::now() >= schedule.next_expiry && table.rows > 0) {
    schedule.next_expiry = Clock::now() + std::min<Milliseconds>(Milliseconds(lifetime) / 4, std::chrono::hours(6));
    EMBER_RETURN_IF_ERROR(Expire(table));
    schedule.deleted_rows = table.deleted_rows;
  }
  // A compaction rewrites the table, so it waits for a good share of it to go, and for longer while more are going.
  const int64_t deleted = table.deleted_rows;
  const bool paused = std::exchange(schedule.deleted_rows, deleted) == deleted;
  const bool many = deleted >= std::max<int64_t>(1000, paused ? table.rows / 4 : table.rows.load());
  if (!many && Clock::now() < schedule.compaction_retry) return absl::OkStatus();
  table.deleted_rows -= deleted;
  schedule.compaction_retry = Clock::now() + std::chrono::minutes(1);
  EMBER_RETURN_IF_ERROR(BoundTombstones(deleted));
  EMBER_RETURN_IF_ERROR(AwaitStored());
  store_.compactor().RequestTable(table.key_prefix);
  schedule.compaction_retry = Deadline::max();
  return absl::OkStatus();
}

// Without this, one save and then none would keep a tombstone for every row that is ever deleted.
absl::Status Sweeper::BoundTombstones(int64_t added) {
  const std::vector<v1::StoredCut> cuts = ledger_.cuts();
  if (cuts.empty() || applier_ == nullptr) return absl::OkStatus();
  if (std::exchange(tombstones_since_, cuts.front().sequence()) != cuts.front().sequence()) tombstones_ = 0;
  tombstones_ += added;
  int64_t rows = 0;
  for (const std::shared_ptr<Table>& table : ledger_.catalog().tables()) rows += table->rows;
  if (tombstones_ < std::max<int64_t>(50'000, 2 * rows)) return absl::OkStatus();
  v1::Record forget;
  forget.add_cuts();
  return applier_->Commit(forget, Clock::now() + kSweepWait).status();
}

absl::Status Sweeper::AwaitStored() {
  for (uint64_t as_of = 0; !stop_;) {
    EMBER_ASSIGN_OR_RETURN(const bool stored, flusher_.AwaitStored(as_of, Clock::now() + kSweepWait));
    if (stored) return absl::OkStatus();
  }
  return absl::CancelledError("the server is stopping");
}

// The store only names candidates. Each record decides for the rows as they are at its place in the order.
absl::Status Sweeper::Expire(const Table& table) {
  EMBER_RETURN_IF_ERROR(AwaitStored());
  const size_t most_ids = std::clamp<size_t>(applier_->max_write_bytes() / Slot::BytesFor(table.row_floats), 1, 4096);
  const auto now = static_cast<uint64_t>(std::time(nullptr));
  for (std::optional<uint64_t> next = 0; next && !stop_ && !table.dropped;) {
    std::vector<uint64_t> ids;
    const auto collect = [&](uint64_t hash, absl::string_view row) {
      if (HeaderOf(row).present() && now > HeaderOf(row).time + table.spec.expire_after_s())
        ids.push_back(IdOfHash(hash));
    };
    EMBER_ASSIGN_OR_RETURN(next, store_.ReadPage(table.KeyAt(*next), size_t{2} << 20, collect));
    for (size_t begin = 0; begin < ids.size() && !stop_;) {
      v1::Record record;
      v1::RowChange& change = *record.mutable_request()->mutable_rows();
      change.set_operation(v1::RowChange::SHRINK);
      change.mutable_shrink()->set_decay(1);
      change.mutable_shrink()->set_max_idle_s(table.spec.expire_after_s());
      v1::RowBlock& block = *change.add_blocks();
      block.mutable_table()->set_name(table.spec.name());
      block.mutable_table()->set_id(table.id);
      AppendPacked<uint64_t>(*block.mutable_ids(),
                             std::span(ids).subspan(begin, std::min(most_ids, ids.size() - begin)));
      const Deadline deadline = Clock::now() + kSweepWait;
      const absl::Status committed = applier_->Commit(record, deadline).status();
      // It competes with pushes for room in the cache, and a wait for that is no reason to give up.
      if (absl::IsUnavailable(committed) && Clock::now() >= deadline) continue;
      EMBER_RETURN_IF_ERROR(committed);
      begin += most_ids;
    }
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
