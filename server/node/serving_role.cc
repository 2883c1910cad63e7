#include "server/node/serving_role.h"

#include <glog/logging.h>

#include <future>

#include "common/status.h"
#include "common/text.h"
#include "emberps_v1/status.pb.h"
#include "server/node/checkpoint_queries.h"
#include "server/table/row_reads.h"
#include "server/table/served_models.h"

namespace emberps {
namespace {

absl::Status ServingIsReadOnly() { return absl::FailedPreconditionError("it serves a checkpoint, and is read-only"); }

class ServingRole final : public Role {
 public:
  ServingRole(ServerOptions options, DataDir data_dir, std::unique_ptr<ServedModels> models)
      : options_(std::move(options)), data_dir_(std::move(data_dir)), models_(std::move(models)) {}
  ~ServingRole() override { progress_.cancelled = true; }

  absl::Status Describe(bool brief, v1::ServerStatus& status) override {
    models_->Describe(brief, status);
    return absl::OkStatus();
  }

  absl::Status FindTable(const v1::FindTableRequest& request, v1::TableInfo& reply, Deadline /*deadline*/) override {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table,
                           models_->Use(request.origin())->FindTable(request.table()));
    reply = table->Describe();
    return absl::OkStatus();
  }

  absl::Status Read(const v1::ReadRequest& request, v1::ReadReply& reply) override {
    EMBER_RETURN_IF_ERROR(ReadRows(*models_->Use(request.origin()), options_.shard, models_->cache(), request, reply));
    reply.set_current_origin(models_->Use(0)->origin());
    return absl::OkStatus();
  }

  absl::Status Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline /*deadline*/) override {
    const std::shared_ptr<const Ledger> model = models_->Use(request.origin());
    reply.set_origin(model->origin());
    return ScanRows(*model, models_->store(), request, reply);
  }

  absl::Status Follow(const v1::FollowRequest& /*request*/, v1::FollowReply& /*reply*/,
                      Deadline /*deadline*/) override {
    return absl::FailedPreconditionError("it serves a checkpoint, so it has no journal to follow");
  }

  absl::Status Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply,
                          Deadline deadline) override {
    if (IsCheckpointQuery(request)) return AnswerCheckpointQuery(options_.checkpoint_dir, request, reply);
    return request.has_serve() ? Serve(request, reply, deadline) : ServingIsReadOnly();
  }

  absl::StatusOr<std::shared_ptr<Node::State>> UseForTraining() override { return ServingIsReadOnly(); }
  absl::Status Close() override { return absl::OkStatus(); }

 private:
  absl::Status Serve(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline) {
    const uint64_t save_id = request.serve().save_id();
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return absl::UnavailableError("another switch is under way");
    if (!loading_.valid() && !models_->Has(save_id)) {
      loading_id_ = save_id;
      progress_.done = progress_.total = 0;
      loading_ = std::async(std::launch::async, [this, request] { return Load(request); });
    }
    if (loading_.valid()) {
      const bool finished = loading_.wait_until(deadline) == std::future_status::ready;
      reply.set_work_done(progress_.done);
      reply.set_work_total(progress_.total);
      if (!finished) return absl::OkStatus();
      // The failure of a load whose client has gone is nobody's business.
      if (const absl::Status loaded = loading_.get(); loading_id_ == save_id) EMBER_RETURN_IF_ERROR(AsFinal(loaded));
    }
    reply.set_done(models_->Has(save_id));
    if (!reply.done() || !request.serve().commit()) return absl::OkStatus();
    EMBER_RETURN_IF_ERROR(models_->SwitchTo(save_id));
    LOG(INFO) << "serving " << Quoted(request.name());
    return absl::OkStatus();
  }

  absl::Status Load(const v1::CheckpointRequest& request) {
    EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder,
                           CheckpointFolder::In(options_.checkpoint_dir, request.name()));
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
    if (manifest.save_id() == request.serve().save_id()) return models_->Load(folder, manifest, progress_);
    return absl::FailedPreconditionError(absl::StrCat("checkpoint ", Quoted(request.name()),
                                                      " is another one here than on shard 0, or has been replaced"));
  }

  const ServerOptions options_;
  const DataDir data_dir_;
  const std::unique_ptr<ServedModels> models_;

  // Guards the rest, and keeps a switch from meeting a load.
  std::mutex mutex_;
  uint64_t loading_id_ = 0;
  Progress progress_;
  std::future<absl::Status> loading_;
};

absl::Status ServeByFlag(const ServerOptions& options, ServedModels& models) {
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(options.checkpoint_dir, options.serve));
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
  if (!models.Has(manifest.save_id())) {
    EMBER_RETURN_IF_ERROR(
        LoadAndLog(options.serve, [&](Progress& progress) { return models.Load(folder, manifest, progress); }));
  }
  return models.SwitchTo(manifest.save_id());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Role>> OpenServingRole(const ServerOptions& options, DataDir data_dir) {
  if (data_dir.used())
    return absl::FailedPreconditionError("--serve needs a data directory of its own, but this one has been trained in");
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<ServedModels> models, ServedModels::Open(data_dir.served(), options));
  if (!models->follows_flag()) EMBER_RETURN_IF_ERROR(WithContext(ServeByFlag(options, *models), "--serve"));
  return std::make_unique<ServingRole>(options, std::move(data_dir), std::move(models));
}

}  // namespace emberps
