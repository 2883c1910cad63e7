#pragma once

#include <atomic>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/background_task.h"
#include "config/server_options.h"
#include "server/checkpoint/long_operation.h"
#include "server/log/ledger.h"
#include "server/storage/cache/row_cache.h"

namespace emberps::server {

// One shard's weights of up to two checkpoints, in one store and one cache: the current one, and the one before it or
// after it. Both last through a restart. Thread-safe.
class ServedModels {
 public:
  // Serves the checkpoint that --serve names. If that flag is as it was at the last start, the checkpoint that was last
  // switched to stays.
  static absl::StatusOr<std::unique_ptr<ServedModels>> Open(const std::filesystem::path& folder,
                                                            const ServerOptions& options);
  ~ServedModels() { stop_ = true; }

  // Answers a `serve` request. It waits for a load until the deadline, and then says how far that is.
  absl::Status Serve(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline);

  // The tables of that checkpoint, or else of the current one. Their rows stay for as long as the result is held. An id
  // stands for a name and a size, so that a reader's handles go on to those of the next checkpoint that they fit.
  std::shared_ptr<const Ledger> Use(uint64_t save_id) const;
  RowCache& cache() { return *cache_; }
  const RowStore& store() const { return *store_; }
  void Describe(bool brief, v1::ServerStatus& status);

 private:
  struct Model {
    static Model Of(const v1::ServedState::Model& stored);

    std::string name;
    std::shared_ptr<const Ledger> ledger;
    // Ready when nothing holds the ledger any more.
    std::future<void> unused;
  };

  explicit ServedModels(ServerOptions options) : options_(std::move(options)) {}

  bool Has(uint64_t save_id) const { return save_id != 0 && Use(save_id)->origin() == save_id; }
  absl::Status ServeByFlag();
  // Gives up the checkpoint that is not current, and loads this one in its place.
  absl::Status Load(const std::string& name, uint64_t save_id, Progress& progress);
  absl::Status SwitchTo(uint64_t save_id);
  absl::Status DropOther();
  absl::Status Store(RowStore::Batch& batch, const v1::ServedState& state);
  BackgroundTask::Pause WarmUp();

  const ServerOptions options_;
  std::shared_ptr<RowStore> store_;
  std::unique_ptr<RowCache> cache_;
  // Used by the load while one runs, and otherwise by the switch.
  v1::ServedState state_;

  mutable Mutex mutex_;
  Model current_ ABSL_GUARDED_BY(mutex_);
  Model other_ ABSL_GUARDED_BY(mutex_);

  std::atomic<bool> stop_ = false;
  BackgroundTask warm_up_{std::nullopt, [this] { return WarmUp(); }};
  Mutex switch_mutex_;
  uint64_t loading_id_ ABSL_GUARDED_BY(switch_mutex_) = 0;
  std::optional<LongOperation> loading_ ABSL_GUARDED_BY(switch_mutex_);
};

}  // namespace emberps::server
