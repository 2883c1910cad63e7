#include "server/service/node.h"

#include <glog/logging.h>

#include <future>

#include "common/status.h"
#include "server/replication/sender.h"
#include "server/table/row_reads.h"

namespace emberps::server {

absl::StatusOr<std::unique_ptr<Node>> Node::Open(const ServerOptions& options,
                                                 std::optional<ClusterMember::Options> member) {
  EMBER_ASSIGN_OR_RETURN(DataDir data_dir, DataDir::Open(options.data_dir, options.shard));
  std::unique_ptr<Node> node(new Node(options, std::move(data_dir)));
  if (options.serve.empty() && Exists(node->replica_.data_dir().served())) {
    return absl::FailedPreconditionError(
        "the data directory has been used with --serve; to train, give an empty one and --restore");
  }
  EMBER_RETURN_IF_ERROR(member ? node->Join(*std::move(member)) : node->Start());
  return node;
}

Node::~Node() {
  if (member_) member_->EndAssignments();
}

absl::Status Node::Join(ClusterMember::Options options) {
  options.end_operations = [this] { checkpoints_->Interrupt(); };
  EMBER_ASSIGN_OR_RETURN(member_, ClusterMember::Open(replica_, std::move(options)));
  checkpoints_.emplace(replica_, member_.get());
  return member_->Start();
}

absl::Status Node::Start() {
  const ServerOptions& options = replica_.options();
  const DataDir& data_dir = replica_.data_dir();
  EMBER_RETURN_IF_ERROR(MemberFile::CheckAbsent(data_dir));
  checkpoints_.emplace(replica_, /*leadership=*/nullptr);
  if (!options.serve.empty()) {
    if (data_dir.used()) {
      return absl::FailedPreconditionError(
          "--serve needs a data directory of its own, but this one has been trained in");
    }
    EMBER_ASSIGN_OR_RETURN(models_, ServedModels::Open(data_dir.served(), options));
    return replica_.Become(Role::kServing);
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
  if (const absl::StatusOr<std::shared_ptr<Database>> database = replica_.Use(); database.ok()) {
    (*database)->Describe(brief, status);
    const CommitLog& log = (*database)->log();
    const Watermarks reached = log.watermarks();
    const uint64_t durable = std::min(log.journaled() ? reached.synced : reached.stored, reached.replicated);
    *status.mutable_lineage() = (*database)->ledger().lineage(durable);
  } else if (!member_) {
    return database.status();
  }
  if (member_) member_->Describe(status);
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
  if (member_) {
    EMBER_RETURN_IF_ERROR(request.standby() ? member_->CheckLeads() : member_->AdmitFollower(deadline));
  }
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  if (request.has_check() || request.has_progress()) {
    if (!member_) return absl::FailedPreconditionError("it was not started with --etcd");
    EMBER_RETURN_IF_ERROR(SendToFollower(*database, request, reply, deadline));
    return member_->ServeImport(request, reply, deadline);
  }
  if (!member_ || !request.has_begin() || !member_->restoring())
    return SendToFollower(*database, request, reply, deadline);
  // Nothing more is written back until the standbys have this copy.
  v1::FollowRequest stored = request;
  stored.mutable_begin()->set_as_of(database->log().watermarks().stored);
  return SendToFollower(*database, stored, reply, deadline);
}

absl::Status Node::Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline) {
  if (models_ && request.has_serve()) return models_->Serve(request, reply, deadline);
  const bool for_any_role = request.has_list() || request.has_describe() || request.has_renew();
  return member_ && !for_any_role ? CheckpointAsMember(request, reply, deadline)
                                  : checkpoints_->Handle(request, reply, deadline);
}

absl::Status Node::CheckpointAsMember(const v1::CheckpointRequest& request, v1::CheckpointReply& reply,
                                      Deadline deadline) {
  // A restore is done once the standbys have it. That is when a call is admitted and finds its origin in place.
  for (uint64_t generation = 0;;) {
    const absl::StatusOr<ClusterMember::Admission> admission = member_->Admit(request.has_restore(), deadline);
    if (request.has_restore() && absl::IsUnavailable(admission.status()) && member_->restoring()) {
      reply.set_done(false);
      return absl::OkStatus();
    }
    EMBER_RETURN_IF_ERROR(admission.status());
    EMBER_RETURN_IF_ERROR(checkpoints_->Handle(request, reply, deadline));
    if (!reply.done()) return absl::OkStatus();
    if (request.restore().commit() && std::exchange(generation, admission->generation) != admission->generation)
      continue;
    if (!request.has_save()) return absl::OkStatus();
    if (replica_.options().has_own_checkpoint_dir()) {
      reply.add_warnings(
          "the checkpoint is in one member's data directory, and is lost with it: give all the servers "
          "one shared --checkpoint_dir");
    }
    const uint64_t cut = reply.saved().shards(0).parts().rbegin()->cut_sequence();
    const auto replicated = std::make_shared<std::promise<absl::Status>>();
    std::future<absl::Status> outcome = replicated->get_future();
    member_->WhenReplicated(*admission, cut, deadline, [=](const absl::Status& s) { replicated->set_value(s); });
    return outcome.get();
  }
}

absl::Status Node::Close() {
  if (member_) return member_->Close();
  follower_.reset();
  checkpoints_.reset();
  return WithContext(replica_.Close(), "cannot write the rows back");
}

}  // namespace emberps::server
