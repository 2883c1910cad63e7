#pragma once

#include <vector>

#include "tools/ps_peers/peer.h"

namespace emberps::peers {

// A store of plain values, with the optimizer in the client. A step reads each distinct row once and writes it once:
// the push reuses what the pull read. That is right only for a single client, and so flatters the store.
class KeyValuePeer : public Peer {
 public:
  absl::Status Pull(std::span<const uint64_t> ids, std::span<float> weights) final;
  absl::Status Push(std::span<const uint64_t> ids, std::span<const float> gradients) final;

 protected:
  explicit KeyValuePeer(size_t dim) : dim_(dim) {}

  // A stored row is the weights, then their accumulators.
  size_t row_floats() const { return 2 * dim_; }
  size_t row_bytes() const { return row_floats() * sizeof(float); }

  // The ids are distinct, and in a step they ascend. Get fails if one is missing.
  virtual absl::Status Get(std::span<const uint64_t> ids, std::span<float> rows) = 0;
  virtual absl::Status Set(std::span<const uint64_t> ids, std::span<const float> rows) = 0;

 private:
  size_t dim_;
  // The last pull: its ids in order, each with its place in the batch, and the distinct ones with their rows.
  std::vector<std::pair<uint64_t, size_t>> sorted_;
  std::vector<uint64_t> distinct_;
  std::vector<float> rows_;
};

}  // namespace emberps::peers
