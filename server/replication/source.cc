#include "server/replication/source.h"

#include <glog/logging.h>

#include "common/refusal.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "rpc/calls.h"
#include "server/storage/store_builder.h"
#include "server/table/table.h"

namespace emberps::server {
namespace {

constexpr Milliseconds kTryTimeout(10'000);
// A source that is busy or restarting must not cost the whole copy.
constexpr RetryPolicy kCopyRetries{.deadline = std::chrono::minutes(10), .try_timeout = kTryTimeout};

absl::Status CheckPoint(const v1::RecoveryPoint& point) {
  if (point.epochs().empty() || point.sequence() > kHighestSequence) {
    return absl::InternalError("its answer names no history");
  }
  std::set<uint32_t> key_prefixes;
  for (const v1::StoredTable& table : point.tables()) {
    EMBER_RETURN_IF_ERROR(ValidateSpec(table.spec()));
    if (!v1::ValueType_IsValid(table.serving_type())) return absl::InternalError("a table has an unknown type");
    if (!key_prefixes.insert(table.key_prefix()).second) return absl::InternalError("two tables have the same keys");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::FollowReply> Source::Call(const v1::FollowRequest& request) {
  EMBER_ASSIGN_OR_RETURN(v1::FollowReply reply, TryOne(client_, 0, kFollow, request, kTryTimeout, stop_));
  if (const Shard actual{reply.shard(), reply.num_shards()}; actual != shard_) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is shard ", actual.ToString(), ", but this server is shard ", shard_.ToString()));
  }
  return reply;
}

absl::StatusOr<v1::RecoveryPoint> Source::BeginCopy() {
  v1::FollowRequest request;
  request.mutable_begin();
  while (true) {
    EMBER_ASSIGN_OR_RETURN(const v1::FollowReply reply, Call(request));
    request.mutable_begin()->set_as_of(reply.as_of());
    if (!reply.has_point()) continue;
    EMBER_RETURN_IF_ERROR(CheckPoint(reply.point()));
    return reply.point();
  }
}

absl::Status Source::Copy(const v1::RecoveryPoint& point, const std::filesystem::path& folder) {
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<StoreBuilder> builder, StoreBuilder::ForNewState(folder));
  v1::FollowRequest request;
  request.set_origin(point.origin());
  request.mutable_position()->set_epoch(point.epochs().rbegin()->id());
  request.mutable_position()->set_sequence(point.sequence());
  std::vector<v1::StoredTable> tables(point.tables().begin(), point.tables().end());
  std::ranges::sort(tables, {}, &v1::StoredTable::key_prefix);

  Clock::time_point reported = Clock::now();
  for (const v1::StoredTable& table : tables) {
    v1::FollowRequest::Rows& asked = *request.mutable_rows();
    asked.mutable_table()->set_name(table.spec().name());
    asked.mutable_table()->set_id(table.id());
    asked.set_first_hash(0);
    RowKey key = Table(table).KeyAt(0);
    for (bool done = false; !done;) {
      const absl::StatusOr<v1::FollowReply> reply = CallOne(client_, 0, kFollow, request, kCopyRetries, stop_);
      // The record that dropped the table is still to come.
      if (ReasonOf(reply.status()) == v1::Refusal::NO_SUCH_TABLE) break;
      EMBER_RETURN_IF_ERROR(reply.status());
      for (absl::string_view rest = reply->rows(); !rest.empty();) {
        const absl::string_view row = TakeHashedRow(rest, key);
        if (row.empty() || !shard_.Owns(key.hash)) return absl::InternalError("its answer holds a malformed row");
        EMBER_RETURN_IF_ERROR(builder->Add(key, row));
      }
      asked.set_first_hash(reply->next_hash());
      done = reply->done();
      if (SecondsSince(reported) < 2) continue;
      LOG(INFO) << "copying table " << Quoted(table.spec().name()) << ": " << RangeOf(key.hash * shard_.count, 100)
                << "%";
      reported = Clock::now();
    }
  }
  EMBER_RETURN_IF_ERROR(builder->Commit());
  return builder->Seal(point);
}

}  // namespace emberps::server
