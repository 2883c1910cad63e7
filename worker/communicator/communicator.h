#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "config/communicator_settings.h"
#include "worker/communicator/batch.h"
#include "worker/job/job_client.h"
#include "worker/tables/row_io.h"

namespace emberps {

// What a mode does with pulls and steps. Thread-safe. A failure that may have lost gradients ends the worker's Health.
class Communicator {
 public:
  struct Context {
    const CommunicatorSettings& settings;
    Cluster& cluster;
    JobClient& job;
  };

  // Stops its threads without sending anything more.
  virtual ~Communicator() = default;

  // Handles are numbered upwards, and take part in steps between these two calls.
  virtual void AddTrainer(uint64_t /*number*/) {}
  virtual void RemoveTrainer(uint64_t /*number*/) {}

  // Makes a copy of an opened dense table, for PullDense.
  virtual absl::Status Track(const std::shared_ptr<RemoteTable>& dense) = 0;
  // This worker has assigned or removed these rows.
  virtual absl::Status Overwritten(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids) = 0;
  // This worker is about to drop the table, or has replaced it.
  virtual void Forget(const RemoteTable& table) = 0;

  // Removes the ids whose rows a pull would not ask the servers for.
  virtual void OmitHeld(const RemoteTable& /*table*/, std::vector<uint64_t>& /*ids*/) {}

  virtual absl::Status Pull(std::span<const RowRead> reads, RoundTrips* round_trips) = 0;
  virtual absl::Status PullDense(RemoteTable& table, std::span<float> values) = 0;
  // An empty batch, with the ranges that suit this mode's next step.
  virtual Batch NewBatch() const { return {}; }
  virtual absl::Status Step(uint64_t trainer, Batch batch) = 0;

  // Returns when everything stepped so far is applied.
  virtual absl::Status Drain() = 0;
  // Brings the worker's copies up to date.
  virtual absl::Status Refresh() = 0;

  // These two mean what they do in WorkerStats.
  virtual uint64_t QueueDepth() { return 0; }
  uint64_t sends() const { return sends_; }

 protected:
  std::atomic<uint64_t> sends_ = 0;
};

// Each mode has a file of its own.
std::unique_ptr<Communicator> MakeSync(const Communicator::Context& context);
std::unique_ptr<Communicator> MakeHalfAsync(const Communicator::Context& context);
std::unique_ptr<Communicator> MakeAsync(const Communicator::Context& context);
std::unique_ptr<Communicator> MakeGeo(const Communicator::Context& context);

}  // namespace emberps
