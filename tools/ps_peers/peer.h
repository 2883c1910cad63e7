#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace emberps::peers {

struct Workload {
  uint64_t rows = 0;
  size_t dim = 0;
  size_t batch = 0;
  double zipf = 0;
  uint64_t cache_mb = 0;
};

// The longest that a peer may take over one call.
inline constexpr int kCallTimeoutSeconds = 60;

// A system that Ember is compared with, holding the rows of IdSource. One thread uses it, with whole batches.
// Destroying it ends its processes and removes its files.
class Peer {
 public:
  virtual ~Peer() = default;

  virtual absl::Status Pull(std::span<const uint64_t> ids, std::span<float> weights) = 0;

  // Follows a Pull of the same ids, and returns once the gradients are applied.
  virtual absl::Status Push(std::span<const uint64_t> ids, std::span<const float> gradients) = 0;

  // Waits for background work, which would otherwise slow whichever system is measured next.
  virtual absl::Status Settle() { return absl::OkStatus(); }
};

// Each returns once its table is filled.
absl::StatusOr<std::unique_ptr<Peer>> StartFloor(const Workload& workload);
absl::StatusOr<std::unique_ptr<Peer>> StartGrpc(const Workload& workload);
absl::StatusOr<std::unique_ptr<Peer>> StartRedis(const Workload& workload);
absl::StatusOr<std::unique_ptr<Peer>> StartRocksDb(const Workload& workload);

// StartGrpc runs this program again with this command, which must call ServeGrpc.
inline constexpr const char* kGrpcServerCommand = "grpc_server";
absl::Status ServeGrpc(size_t dim);

}  // namespace emberps::peers
