#include "server/service/node.h"

#include <glog/logging.h>

#include "common/status.h"
#include "server/replication/sender.h"
#include "server/table/row_reads.h"

namespace emberps::server {

absl::StatusOr<std::unique_ptr<Node>> Node::Open(const ServerOptions& options) {
  EMBER_ASSIGN_OR_RETURN(DataDir data_dir, DataDir::Open(options.data_dir, options.shard));
  std::unique_ptr<Node> node(new Node(options, std::move(data_dir)));
  EMBER_RETURN_IF_ERROR(node->Start(options, node->replica_.data_dir()));
  return node;
}

absl::Status Node::Start(const ServerOptions& options, const DataDir& data_dir) {
  if (!options.serve.empty()) {
    if (data_dir.used()) {
      return absl::FailedPreconditionError(
          "--serve needs a data directory of its own, but this one has been trained in");
    }
    EMBER_ASSIGN_OR_RETURN(models_, ServedModels::Open(data_dir.served(), options));
    return replica_.Become(Role::kServing);
  }
  if (Exists(data_dir.served())) {
    return absl::FailedPreconditionError(
        "the data directory has been used with --serve; to train, give an empty one and --restore");
  }
  if (!options.follow.empty()) {
    EMBER_ASSIGN_OR_RETURN(Connector connector, Connector::From(Environment::OfProcess()));
    return follower_.emplace(replica_, std::move(connector)).Start();
  }
  if (!options.restore.empty()) EMBER_RETURN_IF_ERROR(WithContext(RestoreAtStart(options, data_dir), "--restore"));
  EMBER_RETURN_IF_ERROR(replica_.Recover());
  return replica_.Become(Role::kPrimary);
}

absl::Status Node::Describe(bool brief, v1::ServerStatus& status) {
  status.set_shard(replica_.options().shard.index);
  status.set_num_shards(replica_.options().shard.count);
  if (models_) {
    models_->Describe(brief, status);
    return absl::OkStatus();
  }
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  database->Describe(brief, status);
  const Watermarks reached = database->log().watermarks();
  *status.mutable_lineage() = database->ledger().lineage(database->log().journaled() ? reached.synced : reached.stored);
  if (follower_) follower_->Describe(*status.mutable_follower());
  return absl::OkStatus();
}

absl::StatusOr<Node::View> Node::ViewOf(uint64_t origin) {
  if (models_) return View{models_->Use(origin), models_->cache(), models_->store(), nullptr};
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  return View{{database, &database->ledger()}, database->cache(), database->store(), &database->flusher()};
}

absl::Status Node::FindTable(const v1::FindTableRequest& request, v1::TableInfo& reply, Deadline deadline) {
  EMBER_ASSIGN_OR_RETURN(const View view, ViewOf(request.origin()));
  if (!models_) EMBER_RETURN_IF_ERROR(view.ledger->CheckPosition(request.seen()));
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, view.ledger->catalog().Find(request.table()));
  if (!models_ && request.await_filled()) view.ledger->catalog().AwaitFilled(*table, deadline);
  reply = table->Describe();
  return absl::OkStatus();
}

absl::Status Node::Read(const v1::ReadRequest& request, v1::ReadReply& reply,
                        absl::FunctionRef<absl::Status(size_t)> reserve) {
  EMBER_ASSIGN_OR_RETURN(const View view, ViewOf(request.origin()));
  EMBER_RETURN_IF_ERROR(reserve(ReadCost(view.ledger->catalog(), request)));
  EMBER_RETURN_IF_ERROR(view.ledger->CheckPosition(request.seen()));
  EMBER_RETURN_IF_ERROR(ReadRows(view.ledger->catalog(), replica_.options().shard, view.cache, request, reply));
  reply.set_origin(view.ledger->origin());
  reply.set_current_origin(models_ ? models_->Use(0)->origin() : reply.origin());
  return absl::OkStatus();
}

absl::Status Node::Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline deadline) {
  EMBER_ASSIGN_OR_RETURN(const View view, ViewOf(request.origin()));
  EMBER_RETURN_IF_ERROR(view.ledger->CheckPosition(request.seen()));
  EMBER_RETURN_IF_ERROR(view.ledger->catalog().Find(request.table()).status());
  reply.set_origin(view.ledger->origin());
  if (view.flusher != nullptr) {
    uint64_t as_of = request.as_of();
    EMBER_ASSIGN_OR_RETURN(const bool stored, view.flusher->AwaitStored(as_of, deadline));
    reply.set_as_of(as_of);
    reply.set_next_hash(request.first_hash());
    if (!stored) return absl::OkStatus();
  }
  return ScanRows(view.ledger->catalog(), view.store, request, reply);
}

absl::Status Node::ServeFollower(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) {
  if (models_) return absl::FailedPreconditionError("it serves a checkpoint, so it has no journal to follow");
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  return SendToFollower(*database, request, reply, deadline);
}

absl::Status Node::Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline) {
  if (models_ && request.has_serve()) return models_->Serve(request, reply, deadline);
  return checkpoints_->Handle(request, reply, deadline);
}

absl::Status Node::Close() {
  follower_.reset();
  checkpoints_.reset();
  return replica_.Close();
}

}  // namespace emberps::server
