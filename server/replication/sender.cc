#include "server/replication/sender.h"

#include "common/refusal.h"
#include "common/row_blocks.h"
#include "common/status.h"
#include "server/log/replayer.h"
#include "server/storage/store_builder.h"

namespace emberps::server {
namespace {

constexpr size_t kFollowReplyBytes = size_t{2} << 20;

HashRange RequestedRange(const v1::FollowRequest& request) {
  return request.has_range() ? HashRange{request.range().first_hash(), request.range().last_hash()} : HashRange();
}

// Takes the rows with other hashes out of a record.
absl::Status KeepRange(HashRange range, uint64_t sequence, std::string& payload) {
  EMBER_ASSIGN_OR_RETURN(LogEntry entry, ParseEntry(sequence, std::move(payload)));
  if (entry.record.request().has_rows()) {
    for (v1::RowBlock& block : *entry.record.mutable_request()->mutable_rows()->mutable_blocks()) {
      block = SelectRows(block, range);
    }
  }
  payload = std::move(entry.payload);
  return entry.record.SerializeToString(&payload) ? absl::OkStatus() : absl::InternalError("a record is too large");
}

// A copy takes a missing table as dropped for good, but a failover can undo a drop that is not replicated.
absl::StatusOr<std::shared_ptr<Table>> FindForCopy(Database& database, const v1::TableRef& table, Deadline deadline) {
  absl::StatusOr<std::shared_ptr<Table>> found = database.catalog().Find(table);
  if (found.ok() || database.log().Await(&Watermarks::replicated, database.ledger().position().sequence(), deadline)) {
    return found;
  }
  return absl::UnavailableError("the latest changes are not replicated yet");
}

absl::Status SendRows(Database& database, const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) {
  if (uint64_t as_of = request.rows().as_of(); as_of != 0) {
    EMBER_ASSIGN_OR_RETURN(const bool stored, database.flusher().AwaitStored(as_of, deadline));
    if (!stored) return absl::UnavailableError("it is still writing back the rows that the copy needs");
  }
  if (request.position().sequence() < database.log().journal().released()) {
    return Refuse(v1::Refusal::JOURNAL_TRIMMED, "the journal has moved past the records that the copy has");
  }
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, FindForCopy(database, request.rows().table(), deadline));
  const auto add = [&](uint64_t hash, absl::string_view row) { AppendHashedRow(*reply.mutable_rows(), hash, row); };
  EMBER_ASSIGN_OR_RETURN(const std::optional<uint64_t> next,
                         database.store().ReadPage(table->KeyAt(request.rows().first_hash()), kFollowReplyBytes, add,
                                                   RequestedRange(request).last));
  reply.set_next_hash(next.value_or(0));
  reply.set_done(!next);
  reply.add_digests()->set_sum(HashBytes(reply.rows()));
  return absl::OkStatus();
}

absl::Status SendRecords(Database& database, const v1::FollowRequest& request, v1::FollowReply& reply,
                         Deadline deadline) {
  CommitLog& log = database.log();
  const uint64_t after = request.position().sequence();
  log.Await(&Watermarks::replicated, after + 1, deadline);
  uint64_t offset = request.records().next_offset();
  // The journal may be a record ahead. A follower that had that one would come back from beyond the ledger's history.
  auto records = log.journal().Read(after, log.watermarks().replicated, kFollowReplyBytes, offset);
  // A copy takes the follower past a damaged record.
  if (absl::IsDataLoss(records.status())) return Refuse(v1::Refusal::HISTORY_LOST, records.status().message());
  EMBER_RETURN_IF_ERROR(records.status());
  const HashRange range = RequestedRange(request);
  const bool whole = range.Contains(database.shard().first_hash()) && range.Contains(database.shard().last_hash());
  for (std::string& record : *records) {
    if (!whole) EMBER_RETURN_IF_ERROR(KeepRange(range, after + reply.records_size() + 1, record));
    reply.add_records(std::move(record));
  }
  reply.set_next_offset(offset);
  return absl::OkStatus();
}

}  // namespace

StandbyReply::~StandbyReply() {
  message_.mutable_records()->UnsafeArenaExtractSubrange(0, message_.records_size(), nullptr);
}

absl::Status StandbyReply::AddRecords(CommitLog& log, const v1::ReplicateRequest& request) {
  const uint64_t after = request.journaled();
  records_ = log.recent().Read(after, kFollowReplyBytes);
  if (records_.empty()) {
    uint64_t offset = request.records().next_offset();
    auto payloads = log.journal().Read(after, log.watermarks().appended, kFollowReplyBytes, offset);
    // A copy takes the standby past a damaged record.
    if (absl::IsDataLoss(payloads.status())) return Refuse(v1::Refusal::JOURNAL_TRIMMED, payloads.status().message());
    EMBER_RETURN_IF_ERROR(payloads.status());
    for (std::string& payload : *payloads) {
      EMBER_ASSIGN_OR_RETURN(LogEntry entry, ParseEntry(after + records_.size() + 1, std::move(payload)));
      records_.push_back(std::make_shared<const v1::Record>(std::move(entry.record)));
    }
    message_.set_next_offset(offset);
  }
  for (const RecentRecords::Shared& record : records_) {
    message_.mutable_records()->UnsafeArenaAddAllocated(const_cast<v1::Record*>(record.get()));
  }
  return absl::OkStatus();
}

absl::Status SendToFollower(Database& database, const v1::FollowRequest& request, v1::FollowReply& reply,
                            Deadline deadline) {
  if (!database.log().journaled()) {
    return absl::FailedPreconditionError("it runs with --durability periodic, so it has no journal to follow");
  }
  EMBER_RETURN_IF_ERROR(database.flusher().KeepJournalForFollowers());
  reply.set_shard(database.shard().index);
  reply.set_num_shards(database.shard().count);
  if (request.has_begin()) {
    uint64_t as_of = request.begin().as_of();
    EMBER_ASSIGN_OR_RETURN(const bool stored, database.flusher().AwaitStored(as_of, deadline));
    reply.set_as_of(as_of);
    if (!stored) return absl::OkStatus();
    *reply.mutable_point() = database.flusher().stored_point();
    // Without it the copy would only remove fewer old checkpoints.
    reply.set_ancestry(database.store().ReadMetadata(StoreBuilder::kAncestryKey).value_or(""));
    return absl::OkStatus();
  }
  if (request.origin() != database.ledger().origin()) {
    return Refuse(v1::Refusal::HISTORY_LOST, "it has restored a checkpoint");
  }
  EMBER_RETURN_IF_ERROR(database.ledger().CheckPosition(request.position()));
  if (request.step_case() == v1::FollowRequest::STEP_NOT_SET) {
    return absl::InvalidArgumentError("the request holds no step that this server knows");
  }
  if (request.has_rows()) EMBER_RETURN_IF_ERROR(SendRows(database, request, reply, deadline));
  if (request.has_records()) EMBER_RETURN_IF_ERROR(SendRecords(database, request, reply, deadline));
  reply.set_sequence(database.log().watermarks().replicated);
  return absl::OkStatus();
}

}  // namespace emberps::server
