#pragma once

#include <map>
#include <vector>

#include "common/mutex.h"
#include "worker/communicator/communicator.h"

namespace emberps {

// What the modes share whose optimizers run on the servers: sparse rows come straight from there, and each dense table
// from a copy that Refresh brings up to date.
class DirectCommunicator : public Communicator {
 public:
  explicit DirectCommunicator(const Context& context) : settings_(context.settings), cluster_(context.cluster) {}

  absl::Status Track(const std::shared_ptr<RemoteTable>& dense) override;
  absl::Status Overwritten(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids) override;
  void Forget(const RemoteTable& table) override;
  absl::Status Pull(std::span<const RowRead> reads, RoundTrips* round_trips) override;
  absl::Status PullDense(RemoteTable& table, std::span<float> values) override;
  // The ranges suit a batch as large as the last that was sent.
  Batch NewBatch() const override { return Batch(ranges_per_server_ * cluster_.servers()->size()); }
  // Asks each server once for all the dense tables, and gets only those that have changed.
  absl::Status Refresh() override;

 protected:
  std::vector<PackedMessage> TakeMessages(Batch& batch, const ServerSet& set);

  const CommunicatorSettings& settings_;
  Cluster& cluster_;

 private:
  struct Copy {
    std::shared_ptr<RemoteTable> table;
    std::vector<float> values;
    // The version of each server's part, or 0 if it is not known.
    std::vector<uint64_t> versions;
  };

  absl::Status Fetch(const std::vector<Copy*>& copies) ABSL_EXCLUSIVE_LOCKS_REQUIRED(refresh_mutex_);

  std::atomic<uint32_t> ranges_per_server_ = 1;
  // Held through a refresh, so that an older answer never replaces a newer one, and to add or remove a copy.
  TimedMutex refresh_mutex_ ABSL_ACQUIRED_BEFORE(copies_mutex_);
  SharedMutex copies_mutex_;
  std::map<const RemoteTable*, Copy> copies_ ABSL_GUARDED_BY(copies_mutex_);
};

}  // namespace emberps
