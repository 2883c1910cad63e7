#include "server/checkpoint/cut.h"

#include <algorithm>
#include <ctime>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace emberps::server {

absl::StatusOr<Cut> Cut::ForSave(Database& database, const v1::StoredCut& save,
                                 const std::optional<v1::StoredCut>& base, const JobSteps& steps) {
  const auto release = [&] { database.jobs().ReleaseSteps(); };
  const absl::Cleanup release_at_end = release;
  EMBER_RETURN_IF_ERROR(database.jobs().AwaitSteps(steps));
  v1::Record record;
  if (base) *record.add_cuts() = *base;
  *record.add_cuts() = save;
  absl::StatusOr<Cut> cut = At(database, record, release);
  if (cut.ok() || !base || !database.ledger().cuts().empty()) return cut;
  record.mutable_cuts()->DeleteSubrange(0, 1);
  return At(database, record, release);
}

absl::StatusOr<Cut> Cut::At(Database& database, const v1::Record& record, absl::FunctionRef<void()> on_cut) {
  Cut cut;
  absl::Status begun;
  const auto begin = [&](uint64_t sequence) {
    cut.sequence = sequence;
    // The ledger keeps the base only if it has kept every tombstone since.
    cut.follows_base = database.ledger().cuts().size() > 1;
    cut.time = static_cast<uint32_t>(std::time(nullptr));
    for (const std::shared_ptr<Table>& table : database.catalog().tables()) {
      cut.tables.push_back({table->Save(), table->row_floats, table->counts()});
    }
    v1::CacheStatus cache;
    database.cache().Describe(cache);
    // An increment takes every unwritten row too, since its base may yet turn out to be damaged.
    auto spill = RowSpill::Create(database.folder(), database.shard(), cache.unwritten_bytes(), sequence);
    begun = spill.status();
    if (begun.ok()) database.cache().BeginSpill(cut.spill = *spill);
  };
  const MutexLock no_write_back(database.flusher().round_mutex);
  // This record has no rows and needs no room, so it waits for nothing.
  const absl::Status status = database.applier().Commit(record, Clock::now(), begin).status();
  if (status.ok()) on_cut();
  if (cut.spill) {
    cut.stored = std::make_unique<RowStore::Snapshot>(database.store());
    database.cache().FinishSpill();
  }
  EMBER_RETURN_IF_ERROR(status);
  EMBER_RETURN_IF_ERROR(begun);
  return cut;
}

absl::Status Cut::ForEachRow(Progress& progress, TableRowVisitor visit, HashRange range) const {
  using Entry = RowSpill::Bucket::Entry;
  RowSpill::Bucket bucket;
  uint64_t seen = 0;
  for (uint32_t number = 0; number < spill->buckets(); ++number) {
    EMBER_RETURN_IF_ERROR(spill->Load(number, bucket));
    if (bucket.last_hash < range.first || bucket.first_hash > range.last) continue;
    const HashRange part = range.Within({bucket.first_hash, bucket.last_hash});
    for (const TableAtCut& table : tables) {
      const RowKey first{part.first, table.stored.key_prefix(), table.row_floats};
      const auto offer = [&](uint64_t hash, absl::string_view row) {
        if (++seen % 4096 == 0) EMBER_RETURN_IF_ERROR(progress.Reached(seen));
        return visit(first.table, hash, row);
      };
      auto next = std::ranges::lower_bound(bucket.entries, first, std::less<>(), &Entry::key);
      // Offers the spilled rows up to `hash`, and says whether the last of them had that very hash.
      const auto catch_up = [&](uint64_t hash) -> absl::StatusOr<bool> {
        bool replaced = false;
        for (; next != bucket.entries.end() && next->key.table == first.table && next->key.hash <= hash; ++next) {
          EMBER_RETURN_IF_ERROR(offer(next->key.hash, StoredBytes(*next->row, first)));
          replaced = next->key.hash == hash;
        }
        return replaced;
      };
      EMBER_RETURN_IF_ERROR(stored->Scan(first, part.last, [&](uint64_t hash, absl::string_view row) {
        const absl::StatusOr<bool> replaced = catch_up(hash);
        return !replaced.ok() || *replaced ? replaced.status() : offer(hash, row);
      }));
      EMBER_RETURN_IF_ERROR(catch_up(part.last).status());
    }
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
