#include "server/rescale/shard_import.h"

#include <glog/logging.h>

#include <thread>

#include "common/refusal.h"
#include "common/row_blocks.h"
#include "common/status.h"
#include "server/checkpoint/retention.h"
#include "server/rescale/inheritance.h"

namespace emberps::server {
namespace {

absl::Status AboutSource(const Feed& feed, const absl::Status& status) {
  const bool lost = ReasonOf(status) == v1::Refusal::HISTORY_LOST;
  return WithContext(status, absl::StrCat("old shard ", feed.shard().ToString(),
                                          lost ? " has been restored or has lost changes" : ""));
}

}  // namespace

ShardImport::ShardImport(const Directory& old_set, std::vector<uint64_t> old_identities, Shard shard,
                         const std::stop_token& stop)
    : old_set_(old_set.map.value().set()),
      old_identities_(std::move(old_identities)),
      shard_(shard),
      on_stop_(stop, [this] { stop_.request_stop(); }) {
  const uint32_t count = old_set.map->num_shards();
  for (uint32_t index = RangeOf(shard.first_hash(), count); index <= RangeOf(shard.last_hash(), count); ++index) {
    Directory directory = old_set;
    directory.only = Shard{index, count};
    feeds_.emplace_back(std::move(directory), shard, stop_.get_token());
  }
}

absl::Status ShardImport::CopyRows(const DataDir& data_dir, uint64_t identity, const Ledger::Outline& replaced) {
  v1::RecoveryPoint point;
  point.set_sequence(replaced.sequence);
  point.set_identity(identity);
  point.set_rewinds(replaced.rewinds);
  point.mutable_transit()->set_state(v1::Transit::IMPORTING);
  absl::Status built = BuildState(data_dir, std::move(point));
  const absl::Status removed = built.ok() ? absl::OkStatus() : RemoveAll(data_dir.incoming());
  LOG_IF(WARNING, !removed.ok()) << removed.message();
  return built;
}

absl::Status ShardImport::BuildState(const DataDir& data_dir, v1::RecoveryPoint point) {
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<StoreBuilder> builder, StoreBuilder::ForNewState(data_dir.incoming()));
  EMBER_RETURN_IF_ERROR(MakeDirectory(data_dir.spool()));
  // The first source comes last, so that a table that has rows elsewhere and is not in its point has been dropped.
  for (auto feed = feeds_.rbegin(); feed != feeds_.rend(); ++feed) {
    EMBER_RETURN_IF_ERROR(AboutSource(*feed, feed->Begin(data_dir.spool() / absl::StrCat(feed->shard().index))));
    if (feed->begun().point().origin() != feeds_.back().begun().point().origin()) {
      return absl::FailedPreconditionError("the old shards have restored different things");
    }
  }
  const v1::FollowReply& first = feeds_.front().begun();
  point.set_origin(first.point().origin());
  // The first source's records will make and drop tables here under this shard's own prefixes.
  *point.mutable_tables() = first.point().tables();
  point.set_next_key_prefix(1);
  for (v1::StoredTable& table : *point.mutable_tables()) {
    table.set_key_prefix(point.next_key_prefix());
    point.set_next_key_prefix(table.key_prefix() + 1);
    for (Feed& feed : feeds_) EMBER_RETURN_IF_ERROR(AboutSource(feed, feed.CopyRows(table, *builder, copied_rows_)));
  }
  // A row whose stamp is ahead of the history would ignore changes.
  for (Feed& feed : feeds_) {
    const absl::StatusOr<uint64_t> last = feed.AskForLast();
    EMBER_RETURN_IF_ERROR(AboutSource(feed, last.status()));
    point.set_sequence(std::max(point.sequence(), *last));
  }
  last_copied_stamp_ = point.sequence();
  v1::Ancestry ancestry;
  if (!ancestry.ParseFromString(first.ancestry())) return absl::DataLossError("the old shard's ancestry is malformed");
  if (!old_identities_.empty()) ancestry = AncestryAfterRescaling(ancestry, old_identities_);
  EMBER_RETURN_IF_ERROR(builder->Commit({{StoreBuilder::kAncestryKey, ancestry.SerializeAsString()}}));
  return builder->Seal(point);
}

absl::Status ShardImport::Follow(Database& database) {
  copied_ = true;
  RecordImporter importer(database, last_copied_stamp_, stop_.get_token());
  std::deque<RowComparison> comparisons;
  absl::Status outcome = absl::CancelledError("the import has ended");
  std::vector<std::jthread> threads;
  const auto start = [&](const Feed& feed, auto work) {
    threads.emplace_back([&, work] {
      // Only the first to end the import writes the outcome.
      if (const absl::Status status = work(); !status.ok() && stop_.request_stop()) outcome = AboutSource(feed, status);
    });
  };
  for (Feed& feed : feeds_) {
    RowComparison& comparison = comparisons.emplace_back(database, feed, checked_rows_, stop_.get_token());
    start(feed, [&] { return ImportChanges({feed, comparison, {}}, importer); });
    start(feed, [&] {
      EMBER_RETURN_IF_ERROR(comparison.Run());
      ++checked_sources_;
      return SealIfPaused(importer);
    });
  }
  threads.clear();
  return outcome;
}

absl::Status ShardImport::ImportChanges(SourceState source, RecordImporter& importer) {
  const bool is_first = &source.feed == &feeds_.front();
  while (!stop_.stop_requested()) {
    EMBER_ASSIGN_OR_RETURN(std::optional<LogEntry> entry, source.feed.TakeRecord());
    if (!entry) continue;
    const bool pauses = entry->record.has_transit();
    if (!is_first) EMBER_RETURN_IF_ERROR(AwaitTables(source, entry->record.request().rows(), importer));
    EMBER_RETURN_IF_ERROR(source.comparison.OnRecord(*entry));
    EMBER_RETURN_IF_ERROR(importer.Import(*std::move(entry), source.feed.ledger(), is_first));
    if (pauses) EMBER_RETURN_IF_ERROR(SealIfPaused(importer));
  }
  return absl::OkStatus();
}

absl::Status ShardImport::AwaitTables(SourceState& source, const v1::RowChange& change,
                                      const RecordImporter& importer) {
  Feed& first = feeds_.front();
  for (const v1::RowBlock& block : change.blocks()) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, source.feed.ledger().catalog().Find(block.table()));
    if (NumRows(block) == 0 || source.dropped_tables.contains(table->id) || importer.Has(*table)) continue;
    EMBER_ASSIGN_OR_RETURN(const uint64_t last, first.AskForLast());
    // Needs no deadline: the first feed gets there or fails, and that stops this too.
    while (!importer.Has(*table)) {
      if (stop_.stop_requested()) return absl::CancelledError("the import has ended");
      if (first.imported() >= last) break;
      std::this_thread::sleep_for(Milliseconds(2));
    }
    if (!importer.Has(*table)) source.dropped_tables.insert(table->id);
  }
  return absl::OkStatus();
}

absl::Status ShardImport::SealIfPaused(RecordImporter& importer) {
  const MutexLock lock(seal_mutex_);
  if (checked_sources_ < feeds_.size()) return absl::OkStatus();
  std::vector<PausedShard> sources;
  for (Feed& feed : feeds_) {
    const v1::Transit& transit = sources.emplace_back(feed.shard(), feed.ledger().Save()).point.transit();
    if (transit.state() != v1::Transit::PAUSED || transit.pause() != sources.front().point.transit().pause()) {
      return absl::OkStatus();
    }
  }
  const uint64_t pause = sources.front().point.transit().pause();
  if (std::exchange(sealed_pause_, pause) == pause) return absl::OkStatus();
  v1::Record record;
  record.mutable_transit()->set_state(v1::Transit::SEALED);
  record.mutable_transit()->set_pause(pause);
  *record.mutable_inheritance() = Inherit(old_set_, sources, shard_);
  return importer.Commit(record);
}

void ShardImport::Describe(v1::ImportStatus& status) const {
  status.set_copied_rows(copied_rows_);
  status.set_checked_rows(checked_rows_);
  if (!copied_) return;
  for (const Feed& feed : feeds_) status.set_lag_records(status.lag_records() + feed.lag_records());
  status.set_stage(std::ranges::any_of(feeds_, &Feed::behind) ? v1::ImportStatus::CATCHING_UP
                   : checked_sources_ < feeds_.size()         ? v1::ImportStatus::CHECKING
                                                              : v1::ImportStatus::READY);
}

}  // namespace emberps::server
