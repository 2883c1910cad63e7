#include "server/node/followed_server.h"

#include <glog/logging.h>
#include <grpcpp/channel.h>

#include <thread>

#include "common/deadline.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "emberps_v1/service.grpc.pb.h"
#include "server/table/database.h"

namespace emberps {

absl::StatusOr<FollowedServer> FollowedServer::At(const std::string& address, Shard shard) {
  EMBER_ASSIGN_OR_RETURN(Connector connector, Connector::From(Environment::OfProcess()));
  return FollowedServer(std::move(connector), address, shard);
}

absl::StatusOr<v1::FollowReply> FollowedServer::Call(const v1::FollowRequest& request,
                                                     const std::stop_token& stop) const {
  grpc::ClientContext context;
  connector_.Prepare(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  v1::FollowReply reply;
  EMBER_RETURN_IF_ERROR(
      connector_.Outcome(v1::ParameterServer::NewStub(channel_)->Follow(&context, request, &reply), context));
  if (const Shard actual{reply.shard(), reply.num_shards()}; actual != shard_) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is shard ", actual.ToString(), ", but this server is shard ", shard_.ToString()));
  }
  return reply;
}

absl::StatusOr<v1::RecoveryPoint> FollowedServer::Begin(const std::stop_token& stop) const {
  v1::FollowRequest request;
  request.mutable_begin();
  while (true) {
    EMBER_ASSIGN_OR_RETURN(const v1::FollowReply reply, Call(request, stop));
    request.mutable_begin()->set_as_of(reply.as_of());
    if (!reply.has_point()) continue;
    if (reply.point().epochs().empty()) return absl::InternalError("its answer names no history");
    for (const v1::StoredTable& table : reply.point().tables()) {
      EMBER_RETURN_IF_ERROR(ValidateSpec(table.spec()));
      if (!v1::ValueType_IsValid(table.serving_type())) return absl::InternalError("a table has an unknown type");
    }
    return reply.point();
  }
}

absl::Status FollowedServer::Copy(const v1::RecoveryPoint& point, const std::filesystem::path& folder,
                                  const std::stop_token& stop) const {
  EMBER_RETURN_IF_ERROR(RemoveAll(folder));
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<RowStore> store, RowStore::Open(folder / Database::kRowsFolder));
  v1::FollowRequest request;
  request.set_origin(point.origin());
  request.mutable_position()->set_epoch(point.epochs().rbegin()->id());
  request.mutable_position()->set_sequence(point.sequence());
  std::vector<v1::StoredTable> tables(point.tables().begin(), point.tables().end());
  std::ranges::sort(tables, {}, &v1::StoredTable::key_prefix);

  RowStore::Batch batch(*store);
  StoredCounts counts;
  uint64_t highest_sequence = 0;
  Clock::time_point reported = Clock::now();
  for (const v1::StoredTable& table : tables) {
    v1::FollowRequest::Rows& asked = *request.mutable_rows();
    asked.mutable_table()->set_name(table.spec().name());
    asked.mutable_table()->set_id(table.id());
    asked.set_first_hash(0);
    RowKey key = Table(table).KeyAt(0);
    for (bool done = false; !done;) {
      absl::StatusOr<v1::FollowReply> reply = Call(request, stop);
      // A source that is busy or restarting must not cost the whole copy.
      for (const Deadline deadline = Clock::now() + std::chrono::minutes(10);
           MayPass(reply.status()) && !stop.stop_requested() && Clock::now() < deadline;) {
        std::this_thread::sleep_for(Milliseconds(100));
        reply = Call(request, stop);
      }
      // The record that dropped the table is still to come.
      if (absl::IsNotFound(reply.status())) break;
      EMBER_RETURN_IF_ERROR(reply.status());
      for (absl::string_view rest = reply->rows(); !rest.empty();) {
        const absl::string_view row = TakeHashedRow(rest, key);
        if (row.empty() || !shard_.Owns(key.hash)) return absl::InternalError("its answer holds a malformed row");
        counts[key.table].Change(RowKind::kAbsent, HeaderOf(row).kind);
        highest_sequence = std::max<uint64_t>(highest_sequence, HeaderOf(row).sequence);
        EMBER_RETURN_IF_ERROR(batch.Put(key, row));
      }
      asked.set_first_hash(reply->next_hash());
      done = reply->done();
      if (SecondsSince(reported) < 2) continue;
      LOG(INFO) << "copying table " << Quoted(table.spec().name()) << ": " << RangeOf(key.hash * shard_.count, 100)
                << "%";
      reported = Clock::now();
    }
  }
  EMBER_RETURN_IF_ERROR(batch.Commit());
  return WriteBack::Seed(*store, counts, highest_sequence, point);
}

}  // namespace emberps
