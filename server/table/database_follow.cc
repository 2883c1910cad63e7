// Both ends of following: how a Database answers a follower, and how a follower's takes the records.
#include "common/status.h"
#include "emberps_v1/follow.pb.h"
#include "server/table/database.h"
#include "server/table/row_edit.h"

namespace emberps {
namespace {

constexpr size_t kFollowReplyBytes = size_t{2} << 20;
// Its time of last change is that of a follower's last call, so that a restart does not forget the followers.
constexpr const char* kFollowedFile = "FOLLOWED";
constexpr std::chrono::hours kFollowerMemory(24);

}  // namespace

bool Database::followed() const {
  std::error_code absent;
  const auto noted = std::filesystem::last_write_time(folder_ / kFollowedFile, absent);
  return !absent && std::filesystem::file_time_type::clock::now() - noted < kFollowerMemory;
}

absl::Status Database::NoteFollower() {
  const std::lock_guard lock(point_mutex_);
  if (Clock::now() < next_follower_note_) return absl::OkStatus();
  // On a full disk the earlier note will do.
  if (absl::Status noted = ReplaceFile(folder_ / kFollowedFile, ""); !noted.ok() && !followed()) return noted;
  next_follower_note_ = Clock::now() + std::chrono::minutes(10);
  return absl::OkStatus();
}

absl::Status Database::Lead(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) {
  if (!journaled()) {
    return absl::FailedPreconditionError("it runs with --durability periodic, so it has no journal to follow");
  }
  EMBER_RETURN_IF_ERROR(NoteFollower());
  reply.set_shard(options_.shard.index);
  reply.set_num_shards(options_.shard.count);
  if (request.has_begin()) {
    uint64_t as_of = request.begin().as_of();
    EMBER_ASSIGN_OR_RETURN(const bool stored, AwaitStored(as_of, deadline));
    reply.set_as_of(as_of);
    const std::lock_guard lock(point_mutex_);
    if (stored) *reply.mutable_point() = stored_point_;
    return absl::OkStatus();
  }

  if (request.origin() != ledger_->origin()) return absl::DataLossError("it has restored a checkpoint");
  EMBER_RETURN_IF_ERROR(ledger_->CheckPosition(request.position()));
  const uint64_t after = request.position().sequence();
  // The journal may be a record ahead. A follower that had that one would come back from beyond the ledger's history.
  const auto numbered = [this] { return ledger_->position().sequence(); };
  if (request.has_rows()) {
    if (after < journal_->released()) return absl::OutOfRangeError("the journal has moved past the copy's beginning");
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, ledger_->FindTable(request.rows().table()));
    const auto add = [&](uint64_t hash, absl::string_view row) { AppendHashedRow(*reply.mutable_rows(), hash, row); };
    EMBER_ASSIGN_OR_RETURN(const std::optional<uint64_t> next,
                           store_->ReadPage(table->KeyAt(request.rows().first_hash()), kFollowReplyBytes, add));
    reply.set_next_hash(next.value_or(0));
    reply.set_done(!next);
  } else if (request.has_records()) {
    std::unique_lock lock(applying_mutex_);
    applied_.wait_until(lock, deadline, [&] { return numbered() > after; });
    lock.unlock();
    uint64_t offset = request.records().next_offset();
    EMBER_ASSIGN_OR_RETURN(std::vector<std::string> records,
                           journal_->Read(after, numbered(), kFollowReplyBytes, offset));
    for (std::string& record : records) reply.add_records(std::move(record));
    reply.set_next_offset(offset);
  } else {
    return absl::InvalidArgumentError("the request holds no step that this server knows");
  }
  reply.set_sequence(numbered());
  return absl::OkStatus();
}

absl::Status Database::Follow(const std::string& payload, Deadline deadline) {
  const uint64_t sequence = ledger_->position().sequence() + 1;
  v1::Record record;
  if (!record.ParseFromString(payload))
    return absl::InvalidArgumentError(absl::StrCat("record ", sequence, " is malformed"));
  EMBER_ASSIGN_OR_RETURN(RowEdit edit, CheckReplayable(record));
  if (journal_->appended() < sequence) {
    const FrameHeader header = FrameHeader::For(payload);
    std::unique_lock order(order_mutex_);
    EMBER_RETURN_IF_ERROR(AwaitTurn(order, record, header.frame_bytes(), deadline));
    EMBER_RETURN_IF_ERROR(Append(sequence, header, payload));
  }
  return Replay(sequence, record, edit, deadline);
}

}  // namespace emberps
