#include "server/serving/served_models.h"

#include <glog/logging.h>

#include <deque>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "server/checkpoint/restore.h"
#include "server/checkpoint/serving_copy.h"

namespace emberps::server {
namespace {

constexpr const char* kServedKey = "served";

uint64_t ServedId(const v1::TableSpec& spec) {
  return HashBytes(absl::StrCat(spec.name(), " ", spec.dim(), " ", absl::StrJoin(spec.shape(), "x"))) | 1;
}

}  // namespace

ServedModels::Model ServedModels::Model::Of(const v1::ServedState::Model& stored) {
  v1::RecoveryPoint point;
  point.set_origin(stored.save_id());
  *point.mutable_tables() = stored.tables();
  std::map<uint32_t, RowCounts> counts;
  for (int i = 0; i < std::min(stored.tables_size(), stored.rows_size()); ++i) {
    counts[stored.tables(i).key_prefix()].present = static_cast<int64_t>(stored.rows(i));
  }
  const auto unused = std::make_shared<std::promise<void>>();
  const auto destroy = [unused](const Ledger* ledger) {
    delete ledger;
    unused->set_value();
  };
  return {stored.name(), std::shared_ptr<const Ledger>(new Ledger(point, counts), destroy), unused->get_future()};
}

absl::StatusOr<std::unique_ptr<ServedModels>> ServedModels::Open(const std::filesystem::path& folder,
                                                                 const ServerOptions& options) {
  std::unique_ptr<ServedModels> models(new ServedModels(options));
  EMBER_ASSIGN_OR_RETURN(models->store_, RowStore::Open(folder));
  EMBER_ASSIGN_OR_RETURN(models->cache_, RowCache::Create(options.cache_bytes, options.shard, *models->store_, [] {}));
  EMBER_ASSIGN_OR_RETURN(const std::string bytes, models->store_->ReadMetadata(kServedKey));
  if (!models->state_.ParseFromString(bytes)) return absl::DataLossError("the list of loaded checkpoints is damaged");
  // A table of a newer release would be misread.
  for (const v1::ServedState::Model* model : {&models->state_.current(), &models->state_.other()}) {
    for (const v1::StoredTable& table : model->tables()) EMBER_RETURN_IF_ERROR(ValidateSpec(table.spec()));
  }
  MutexLock lock(models->mutex_);
  models->current_ = Model::Of(models->state_.current());
  models->other_ = Model::Of(models->state_.other());
  lock.Unlock();
  models->store_->NameTablesBy([self = models.get()] {
    std::map<uint32_t, std::string> names;
    const MutexLock held(self->mutex_);
    for (const Model* model : {&self->current_, &self->other_}) {
      for (const auto& table : model->ledger->catalog().tables()) names[table->key_prefix] = table->spec.name();
    }
    return names;
  });
  if (models->state_.flag() != options.serve) EMBER_RETURN_IF_ERROR(WithContext(models->ServeByFlag(), "--serve"));
  models->warm_up_.Request();
  return models;
}

absl::Status ServedModels::ServeByFlag() {
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(options_.checkpoint_dir, options_.serve));
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
  const auto load = std::bind_front(&ServedModels::Load, this, options_.serve, manifest.save_id());
  if (!Has(manifest.save_id())) EMBER_RETURN_IF_ERROR(LongOperation::LoadNow(options_.serve, load));
  return SwitchTo(manifest.save_id());
}

absl::Status ServedModels::Serve(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline) {
  if (!switch_mutex_.TryLock()) return absl::UnavailableError("another switch is under way");
  const MutexLock lock(switch_mutex_, std::adopt_lock);
  const uint64_t save_id = request.serve().save_id();
  if (!loading_ && !Has(save_id)) {
    loading_id_ = save_id;
    loading_.emplace(std::bind_front(&ServedModels::Load, this, request.name(), save_id));
  }
  if (loading_) {
    const absl::Status loaded = loading_->Poll(reply, deadline);
    if (!reply.done()) return absl::OkStatus();
    loading_.reset();
    // A load that an earlier client asked for does not fail this one.
    if (loading_id_ == save_id) EMBER_RETURN_IF_ERROR(loaded);
  }
  reply.set_done(Has(save_id));
  if (!reply.done() || !request.serve().commit()) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(SwitchTo(save_id));
  LOG(INFO) << "serving " << Quoted(request.name());
  return absl::OkStatus();
}

std::shared_ptr<const Ledger> ServedModels::Use(uint64_t save_id) const {
  const MutexLock lock(mutex_);
  return save_id != 0 && other_.ledger->origin() == save_id ? other_.ledger : current_.ledger;
}

absl::Status ServedModels::Store(RowStore::Batch& batch, const v1::ServedState& state) {
  EMBER_RETURN_IF_ERROR(batch.Commit({{kServedKey, state.SerializeAsString()}}));
  state_ = state;
  return absl::OkStatus();
}

absl::Status ServedModels::DropOther() {
  if (!state_.has_other()) return absl::OkStatus();
  MutexLock lock(mutex_);
  const std::future<void> unused = std::exchange(other_, Model::Of({})).unused;
  lock.Unlock();
  // Needs no deadline: each user is a read, or a pass that fits the cache.
  unused.wait();
  RowStore::Batch batch(*store_);
  for (const v1::StoredTable& table : state_.other().tables()) {
    batch.DeleteTable(table.key_prefix());
    cache_->ForgetTable(table.key_prefix());
  }
  v1::ServedState state = state_;
  state.clear_other();
  return Store(batch, state);
}

absl::Status ServedModels::Load(const std::string& name, uint64_t save_id, Progress& progress) {
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder checkpoint, CheckpointFolder::In(options_.checkpoint_dir, name));
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, checkpoint.ReadManifest(save_id));
  EMBER_RETURN_IF_ERROR(DropOther());
  v1::ServedState state = state_;
  v1::ServedState::Model& model = *state.mutable_other();
  model.set_name(name);
  model.set_save_id(save_id);
  // Without the optimizer's state, more rows fit the cache.
  std::deque<ServingCopy> copies;
  for (v1::StoredTable table : manifest.tables()) {
    table.set_id(ServedId(table.spec()));
    table.set_key_prefix(state.next_key_prefix());
    state.set_next_key_prefix(state.next_key_prefix() + 1);
    *model.add_tables() = copies.emplace_back(table, Table(table).value_type).table().Save();
  }
  // If this load fails in a way that leaves it open whether the store took it, the next must not reuse its keys.
  state_.set_next_key_prefix(state.next_key_prefix());
  StoreBuilder builder(store_);
  const auto put = [&](uint32_t table, uint64_t hash, absl::string_view saved) {
    const absl::string_view row = copies[table].Convert(saved);
    return row.empty() ? absl::OkStatus() : builder.Add(copies[table].table().KeyAt(hash), row);
  };
  EMBER_RETURN_IF_ERROR(ReadSavedShard(checkpoint, manifest, options_.shard, progress, put));
  for (const ServingCopy& copy : copies) model.add_rows(builder.CountsOf(copy.table().key_prefix).present);
  EMBER_RETURN_IF_ERROR(builder.Commit({{kServedKey, state.SerializeAsString()}}));
  state_ = state;
  Model loaded = Model::Of(model);
  const MutexLock lock(mutex_);
  other_ = std::move(loaded);
  return absl::OkStatus();
}

absl::Status ServedModels::SwitchTo(uint64_t save_id) {
  v1::ServedState state = state_;
  const bool swaps = state.current().save_id() != save_id;
  if (swaps) state.mutable_current()->Swap(state.mutable_other());
  state.set_flag(options_.serve);
  RowStore::Batch batch(*store_);
  EMBER_RETURN_IF_ERROR(Store(batch, state));
  const MutexLock lock(mutex_);
  if (swaps) std::swap(current_, other_);
  warm_up_.Request();
  return absl::OkStatus();
}

BackgroundTask::Pause ServedModels::WarmUp() {
  const std::shared_ptr<const Ledger> model = Use(0);
  for (const std::shared_ptr<Table>& table : model->catalog().tables()) {
    const absl::Status loaded = cache_->Preload(table->key_prefix, table->row_floats, table->rows, stop_);
    LOG_IF(WARNING, !loaded.ok()) << "cannot fill the cache: " << loaded.message();
  }
  return std::nullopt;
}

void ServedModels::Describe(bool brief, v1::ServerStatus& status) {
  status.set_max_write_bytes(cache_->max_change_bytes());
  cache_->Describe(*status.mutable_cache());
  store_->Describe(status);
  const MutexLock lock(mutex_);
  status.set_origin(current_.ledger->origin());
  status.mutable_serving()->set_checkpoint(current_.name);
  status.mutable_serving()->set_other_origin(other_.ledger->origin());
  if (brief) return;
  for (const std::shared_ptr<Table>& table : current_.ledger->catalog().tables())
    *status.add_tables() = table->Describe();
}

}  // namespace emberps::server
