#include "server/serving/model_loader.h"

#include <glog/logging.h>

#include "common/status.h"
#include "common/text.h"

namespace emberps::server {

absl::Status ModelLoader::ServeByFlag() {
  if (models_.follows_flag()) return absl::OkStatus();
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(options_.checkpoint_dir, options_.serve));
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
  if (!models_.Has(manifest.save_id())) {
    EMBER_RETURN_IF_ERROR(LongOperation(Loading(options_.serve, manifest.save_id())).AwaitLoad(options_.serve));
  }
  return models_.SwitchTo(manifest.save_id());
}

absl::Status ModelLoader::Serve(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline) {
  if (!mutex_.TryLock()) return absl::UnavailableError("another switch is under way");
  const MutexLock lock(mutex_, std::adopt_lock);
  const uint64_t save_id = request.serve().save_id();
  if (!loading_ && !models_.Has(save_id)) {
    loading_id_ = save_id;
    loading_.emplace(Loading(request.name(), save_id));
  }
  if (loading_) {
    const absl::Status loaded = loading_->Poll(reply, deadline);
    if (!reply.done()) return absl::OkStatus();
    loading_.reset();
    // The failure of a load whose client has gone is nobody's business.
    if (loading_id_ == save_id) EMBER_RETURN_IF_ERROR(loaded);
  }
  reply.set_done(models_.Has(save_id));
  if (!reply.done() || !request.serve().commit()) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(models_.SwitchTo(save_id));
  LOG(INFO) << "serving " << Quoted(request.name());
  return absl::OkStatus();
}

LongOperation::Work ModelLoader::Loading(const std::string& name, uint64_t save_id) {
  return [this, name, save_id](Progress& progress) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(options_.checkpoint_dir, name));
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifestOf(save_id));
    return models_.Load(folder, manifest, progress);
  };
}

}  // namespace emberps::server
