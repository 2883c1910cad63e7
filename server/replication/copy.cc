// Each page of rows is of some moment after the copy's recovery point, and the journal has every record from that point
// until after the last page. Recovery skips the records that a row's stamp shows it to have.
//
// A row that the source deleted during the copy may come without a tombstone, since the source keeps those only as long
// as the records. Recovery then replays its earlier changes onto nothing. That gives the same time of its last change
// and no higher counts than the source's row had, so the record that deleted that row deletes this one too.
#include "server/replication/copy.h"

#include <glog/logging.h>

#include <future>

#include "common/refusal.h"
#include "common/status.h"
#include "common/text.h"
#include "server/database/database.h"
#include "server/storage/store_builder.h"
#include "server/table/table.h"

namespace emberps::server {
namespace {

// The source gives rows only to a follower whose next record it still has.
absl::StatusOr<v1::FollowReply> FetchPage(Source& source, const Spool& spool, v1::FollowRequest request,
                                          const std::stop_token& stop) {
  EMBER_ASSIGN_OR_RETURN(*request.mutable_position(), spool.position());
  while (true) {
    absl::StatusOr<v1::FollowReply> reply = source.Call(request, stop);
    if (ReasonOf(reply.status()) != v1::Refusal::JOURNAL_TRIMMED) return reply;
    // The spool may have gone on since the request was made.
    const uint64_t refused = request.position().sequence();
    EMBER_RETURN_IF_ERROR(spool.Await(refused + 1, stop));
    EMBER_ASSIGN_OR_RETURN(*request.mutable_position(), spool.position());
    if (request.position().sequence() == refused) return reply;
  }
}

// Returns a sequence number that no page is ahead of.
absl::StatusOr<uint64_t> CopyTables(const PageSource& from, StoreBuilder& builder) {
  std::vector<v1::StoredTable> tables(from.point.tables().begin(), from.point.tables().end());
  std::ranges::sort(tables, {}, &v1::StoredTable::key_prefix);
  uint64_t newest = from.point.sequence();
  Clock::time_point reported = Clock::now();
  for (const v1::StoredTable& table : tables) {
    const auto report = [&](uint64_t /*rows*/, uint64_t hash) {
      if (SecondsSince(reported) < 2) return;
      LOG(INFO) << "copying table " << Quoted(table.spec().name()) << ": "
                << RangeOf(hash * from.source.shard().count, 100) << "%";
      reported = Clock::now();
    };
    EMBER_ASSIGN_OR_RETURN(newest, CopyTable(from, table, builder, report));
  }
  return newest;
}

absl::StatusOr<std::unique_ptr<Spool>> BuildCopy(Source& source, const v1::RecoveryPoint& first_point,
                                                 const DataDir& data_dir, const std::stop_token& stop) {
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<StoreBuilder> builder, StoreBuilder::ForNewState(data_dir.incoming()));
  EMBER_ASSIGN_OR_RETURN(Spool::Folder journal, Spool::Folder::Create(data_dir.incoming() / DataDir::kJournalFolder));
  // Making those took some syncs, during which a small journal may have moved on.
  EMBER_ASSIGN_OR_RETURN(const v1::FollowReply begun, source.Begin(first_point.sequence(), stop));
  const v1::RecoveryPoint& point = begun.point();
  if (point.epochs().rbegin()->id() != first_point.epochs().rbegin()->id()) {
    return absl::UnavailableError("it has restarted or restored a checkpoint as the copy began");
  }
  auto spool = std::make_unique<Spool>(source, point, std::move(journal));
  EMBER_ASSIGN_OR_RETURN(const uint64_t newest, CopyTables({source, point, *spool, stop}, *builder));
  EMBER_RETURN_IF_ERROR(spool->Await(newest, stop));
  EMBER_ASSIGN_OR_RETURN(Spool::Folder rest, Spool::Folder::Create(data_dir.spool()));
  EMBER_RETURN_IF_ERROR(spool->SwitchTo(std::move(rest)));
  EMBER_RETURN_IF_ERROR(builder->Commit({{StoreBuilder::kAncestryKey, begun.ancestry()}}));
  EMBER_RETURN_IF_ERROR(builder->Seal(point));
  return spool;
}

}  // namespace

absl::StatusOr<uint64_t> CopyTable(const PageSource& from, const v1::StoredTable& table, StoreBuilder& builder,
                                   absl::FunctionRef<void(uint64_t, uint64_t)> on_page) {
  v1::FollowRequest request;
  request.set_origin(from.point.origin());
  request.mutable_rows()->set_as_of(from.point.sequence());
  request.mutable_rows()->mutable_table()->set_name(table.spec().name());
  request.mutable_rows()->mutable_table()->set_id(table.id());
  // The source reads the next page while this thread stores the last. Without a further thread they take turns.
  const auto ask = [&](uint64_t first_hash) {
    request.mutable_rows()->set_first_hash(first_hash);
    return std::async(std::launch::async | std::launch::deferred,
                      [&] { return FetchPage(from.source, from.spool, request, from.stop); });
  };
  const HashRange range = from.source.range();
  RowKey key = Table(table).KeyAt(range.first);
  for (auto page = ask(range.first);;) {
    const absl::StatusOr<v1::FollowReply> reply = page.get();
    // The refusal does not say which record dropped the table.
    if (ReasonOf(reply.status()) == v1::Refusal::NO_SUCH_TABLE) return UINT64_MAX;
    EMBER_RETURN_IF_ERROR(reply.status());
    // A source of release 0.1.0 sends no checksum.
    if (!reply->digests().empty() && reply->digests(0).sum() != HashBytes(reply->rows())) {
      return absl::DataLossError("a page of its rows has changed on the way");
    }
    if (!reply->done()) page = ask(reply->next_hash());
    uint64_t rows = 0;
    for (absl::string_view rest = reply->rows(); !rest.empty(); ++rows) {
      const absl::string_view row = TakeHashedRow(rest, key);
      if (row.empty() || !range.Contains(key.hash)) return absl::InternalError("its answer holds a malformed row");
      EMBER_RETURN_IF_ERROR(builder.Add(key, row));
    }
    on_page(rows, key.hash);
    if (reply->done()) return reply->sequence();
  }
}

absl::StatusOr<std::unique_ptr<Spool>> CopySource(Source& source, const v1::RecoveryPoint& point,
                                                  const DataDir& data_dir, const std::stop_token& stop) {
  absl::StatusOr<std::unique_ptr<Spool>> spool = BuildCopy(source, point, data_dir, stop);
  const absl::Status removed = spool.ok() ? absl::OkStatus() : RemoveAll(data_dir.incoming());
  LOG_IF(WARNING, !removed.ok()) << removed.message();
  return spool;
}

absl::Status ReplayReply(Database& database, uint64_t after, v1::FollowReply& reply, Milliseconds room_wait) {
  for (std::string& payload : *reply.mutable_records()) {
    EMBER_ASSIGN_OR_RETURN(LogEntry entry, ParseEntry(++after, std::move(payload)));
    EMBER_RETURN_IF_ERROR(database.replayer().Add(std::move(entry), Clock::now() + room_wait));
  }
  return database.replayer().Finish(Clock::now() + room_wait);
}

absl::Status DamageWatch::Check(Database& database) {
  if (Clock::now() < next_check_) return absl::OkStatus();
  v1::ServerStatus status;
  database.store().Describe(status);
  const bool sound = status.store().damage().empty();
  // The copy may fail, as for damage at the source, and must then leave time for following.
  next_check_ = Clock::now() + std::chrono::seconds(sound ? 1 : 600);
  return sound ? absl::OkStatus() : Refuse(v1::Refusal::DAMAGED, status.store().damage(0));
}

}  // namespace emberps::server
