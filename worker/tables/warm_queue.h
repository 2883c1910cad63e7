#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "worker/tables/remote_table.h"

namespace emberps {

// Rows that the servers should load. The ids may repeat.
struct WarmHint {
  std::shared_ptr<RemoteTable> table;
  std::vector<uint64_t> ids;
};

// The hints that wait to be sent, oldest first. Not thread-safe.
class WarmQueue {
 public:
  static constexpr size_t kMaxHints = 4096;
  static constexpr size_t kMaxIds = size_t{1} << 22;
  // The most that is sent at once, counted in cached rows. It bounds the replies of servers that do not know warming.
  static constexpr size_t kRoundBytes = size_t{16} << 20;

  // Copies the ids of one call into hints that each fit a round.
  static std::vector<WarmHint> Split(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids);

  // Adds the hints of one call, and drops the oldest others to stay within the bounds. A call that is past the bounds
  // by itself is kept whole, and alone.
  void Add(std::vector<WarmHint> hints);

  // Removes and returns as many of the oldest hints as fit a round.
  std::vector<WarmHint> TakeRound();

 private:
  WarmHint TakeOldest();

  std::deque<WarmHint> hints_;
  size_t ids_ = 0;
};

}  // namespace emberps
