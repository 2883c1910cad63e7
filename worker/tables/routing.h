#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/packed.h"
#include "worker/server_set.h"
#include "worker/tables/remote_table.h"

namespace emberps {

// Ids of one table. For a write they are distinct, and have one row of values each.
struct TableRows {
  const RemoteTable* table;
  std::span<const uint64_t> ids;
  std::span<const float> values;
  // Each is empty, or as in v1::RowBlock.
  std::span<const Tally> tallies;
  std::span<const float> state;
  std::span<const uint32_t> idle_s;
  // For a read, the type of the answer. Pack writes floats.
  v1::ValueType wire_type = v1::FLOAT32;
  // Unless this is 0, the servers will sum that many runs of the ids.
  size_t bags = 0;

  // Per id.
  size_t state_floats() const { return ids.empty() ? 0 : state.size() / ids.size(); }
};

// Makes `packed` the parts of `all` at `positions`, where a part has `width` elements.
template <class T>
void PackParts(std::span<const T> all, size_t width, std::span<const uint32_t> positions, std::string& packed) {
  if (all.empty()) return;
  T* out = ResizePacked<T>(packed, positions.size() * width).data();
  for (const uint32_t position : positions) out = CopyRow(&all[position * width], width, out);
}

// The positions of some ids, sorted by range of hashes.
class IdRanges {
 public:
  IdRanges(std::span<const uint64_t> ids, uint32_t ranges);

  // The positions in one range, in ascending order.
  std::span<const uint32_t> operator[](uint32_t range) const {
    return std::span(positions_).subspan(bounds_[range], bounds_[range + 1] - bounds_[range]);
  }

 private:
  std::vector<uint32_t> positions_;
  std::vector<uint32_t> bounds_;
};

// Rows that are ready to go to one server.
struct PackedMessage {
  struct Block {
    const RemoteTable* table;
    v1::RowBlock rows;
  };
  size_t server;
  // The message's index among those for its server.
  uint32_t number;
  std::vector<Block> blocks;
};

// A packed block that another message holds.
struct BlockView {
  const RemoteTable* table;
  const v1::RowBlock* rows;
};

// Cuts the blocks of one message anew, for another set of servers.
std::vector<PackedMessage> Repack(const ServerSet& set, std::span<const BlockView> blocks);

// A batch cut into messages, each for one server and of a size that it takes.
class Routing {
 public:
  // The rows of one table in one message, as ascending positions among that table's ids.
  struct Slice {
    size_t table;
    std::span<const uint32_t> positions;
  };
  struct Message {
    size_t server;
    // The message's index among those for its server.
    uint32_t number;
    std::vector<Slice> slices;
  };

  // `batch` must outlive this.
  Routing(const ServerSet& set, std::span<const TableRows> batch);

  // The messages are ordered so that the servers take turns.
  const std::vector<Message>& messages() const { return messages_; }

  PackedMessage Pack(const Message& message) const;

 private:
  std::span<const TableRows> batch_;
  // One per table.
  std::vector<IdRanges> sorted_;
  std::vector<Message> messages_;
};

}  // namespace emberps
