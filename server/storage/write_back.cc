#include "server/storage/write_back.h"

#include <algorithm>

#include "common/status.h"
#include "emberps_v1/stored.pb.h"

namespace emberps::server {
namespace {

constexpr const char* kSummaryKey = "summary";
constexpr const char* kRecoveryPointKey = "recovery_point";

// Rows become evictable a batch at a time, and each batch costs a few syncs.
constexpr size_t kBatchBytes = size_t{48} << 20;
// While compaction is behind, each batch waits for it this long at most. So pushes slow down, and do not stop.
constexpr Milliseconds kLongestPause(100);
// What is copied in one hold of a stripe's lock.
constexpr size_t kCopyBytes = size_t{128} << 10;

std::string Summary(const StoredCounts& counts, uint64_t highest_sequence) {
  v1::StoreSummary summary;
  for (const auto& [table, rows] : counts) {
    (*summary.mutable_rows())[table] = rows.present;
    if (rows.waiting != 0) (*summary.mutable_waiting_rows())[table] = rows.waiting;
  }
  summary.set_highest_sequence(highest_sequence);
  return summary.SerializeAsString();
}

}  // namespace

absl::StatusOr<WriteBack::Stored> WriteBack::Read(const RowStore& store) {
  EMBER_ASSIGN_OR_RETURN(const std::string bytes, store.ReadMetadata(kSummaryKey));
  v1::StoreSummary summary;
  if (!summary.ParseFromString(bytes)) return absl::DataLossError("the stored row counts are damaged");
  Stored stored{.highest_sequence = summary.highest_sequence()};
  for (const auto& [table, rows] : summary.rows()) stored.rows[table].present = rows;
  for (const auto& [table, rows] : summary.waiting_rows()) stored.rows[table].waiting = rows;
  EMBER_ASSIGN_OR_RETURN(stored.recovery_point, store.ReadMetadata(kRecoveryPointKey));
  return stored;
}

absl::StatusOr<std::string> WriteBack::Load() {
  EMBER_ASSIGN_OR_RETURN(Stored stored, Read(store_));
  stored_rows_ = std::move(stored.rows);
  highest_sequence_ = stored.highest_sequence;
  return std::move(stored.recovery_point);
}

absl::Status WriteBack::Seed(RowStore& store, const StoredCounts& counts, uint64_t highest_sequence,
                             const v1::RecoveryPoint& point) {
  return RowStore::Batch(store).Commit(
      {{kSummaryKey, Summary(counts, highest_sequence)}, {kRecoveryPointKey, point.SerializeAsString()}});
}

absl::Status WriteBack::Run(const Round& round) {
  std::deque<Stripe>& stripes = cache_.stripes_;
  for (size_t begin = 0, end = 0; begin < stripes.size(); begin = end) {
    store_.compactor().AwaitProgress(Clock::now() + kLongestPause);
    std::vector<RowKey> keys;
    for (size_t bytes = 0; end < stripes.size() && bytes < kBatchBytes; ++end) {
      const MutexLock lock(stripes[end].mutex);
      stripes[end].arena.ForEachUnwritten([&](const Slot& slot) { keys.push_back(slot.key()); });
      bytes += stripes[end].arena.unwritten_bytes();
    }
    const bool last = end == stripes.size();
    const absl::Status status = WriteBatch(round, std::move(keys), last && round.purge, last);
    for (size_t number = begin; number < end; ++number) Settle(stripes[number], status.ok());
    EMBER_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

absl::Status WriteBack::Purge(const Round& round) {
  Reclaim();
  const absl::flat_hash_set<uint32_t> live = round.live_tables();
  const bool all_live =
      std::ranges::all_of(stored_rows_, [&](const auto& table) { return live.contains(table.first); });
  return all_live || !round.purge ? absl::OkStatus() : WriteBatch(round, {}, /*purges=*/true, /*last=*/false);
}

void WriteBack::Reclaim() {
  store_.Reclaim([this](uint32_t table) { return stored_rows_.contains(table); });
}

absl::Status WriteBack::WriteBatch(const Round& round, std::vector<RowKey> keys, bool purges, bool last) {
  // Asked after the keys were taken, so a table that is missing here has been dropped, and is not just new.
  const absl::flat_hash_set<uint32_t> live = round.live_tables();
  std::sort(keys.begin(), keys.end());
  RowStore::Batch batch(store_);
  StoredCounts counts = stored_rows_;
  if (purges) {
    std::erase_if(counts, [&](const auto& entry) {
      if (live.contains(entry.first)) return false;
      batch.DeleteTable(entry.first);
      return true;
    });
  }
  for (auto begin = keys.begin(), end = begin; begin != keys.end(); begin = end) {
    const size_t most = kCopyBytes / begin->row_bytes() + 1;
    end = std::find_if(begin, begin + std::min<ptrdiff_t>(static_cast<ptrdiff_t>(most), keys.end() - begin),
                       [&](const RowKey& key) { return key.table != begin->table; });
    EMBER_RETURN_IF_ERROR(CopyRows({begin, end}, live.contains(begin->table) ? &batch : nullptr, counts));
  }

  // A stored row must never be ahead of the journal, or power loss would leave half of a change.
  EMBER_ASSIGN_OR_RETURN(const uint64_t synced, round.sync_journal());
  const uint64_t highest_sequence = std::max(highest_sequence_, synced);
  RowStore::Metadata metadata = {{kSummaryKey, Summary(counts, highest_sequence)}};
  if (last) metadata[kRecoveryPointKey] = round.recovery_point;
  EMBER_RETURN_IF_ERROR(batch.Commit(metadata));
  stored_rows_ = std::move(counts);
  highest_sequence_ = highest_sequence;
  return absl::OkStatus();
}

absl::Status WriteBack::CopyRows(std::span<const RowKey> keys, RowStore::Batch* batch, StoredCounts& counts) {
  const StripedKeys striped = cache_.ByStripe(keys);
  std::vector<Slot*> slots(keys.size());
  std::string copies;
  copies.reserve(keys.size() * keys.front().row_bytes());
  RowCounts discarded;
  RowCounts& rows = batch != nullptr ? counts[keys.front().table] : discarded;
  for (const StripedKeys::Group& group : striped.groups) {
    const MutexLock lock(group.stripe->mutex);
    group.stripe->arena.Find(group.Of(striped.keys), keys.front().floats, group.Of(slots));
    for (Slot* slot : group.Of(slots)) {
      group.stripe->arena.SetUnwritten(*slot, /*dirty=*/false, /*writing=*/true);
      slot->writing_kind = slot->row.kind;
      rows.Change(slot->stored_kind, slot->writing_kind);
      const absl::string_view bytes = StoredBytes(slot->row, keys.front());
      copies.append(bytes.data(), bytes.size());
    }
  }
  if (batch == nullptr) return absl::OkStatus();

  size_t offset = 0;
  for (const RowKey& key : striped.keys) {
    const Row& row = *reinterpret_cast<const Row*>(&copies[offset]);
    const absl::string_view bytes = StoredBytes(row, key);
    EMBER_RETURN_IF_ERROR(batch->Put(key, bytes));
    offset += bytes.size();
  }
  return absl::OkStatus();
}

void WriteBack::Settle(Stripe& stripe, bool stored) {
  const MutexLock lock(stripe.mutex);
  stripe.arena.ForEachUnwritten([&](Slot& slot) {
    stripe.mutex.AssumeHeld();
    if (!slot.writing) return;
    if (stored) slot.stored_kind = slot.writing_kind;
    stripe.arena.SetUnwritten(slot, slot.dirty || !stored, /*writing=*/false);
  });
  if (stored) stripe.changed.NotifyAll();
}

}  // namespace emberps::server
