#include "worker/tables/routing.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/hashing.h"
#include "common/math/codec.h"

namespace emberps {
namespace {

// A message's size, counted in cached rows. It is small, so that a server works on one while the next is on its way.
constexpr size_t kMessageBytes = size_t{640} << 10;
// Keeps a message of many small slices within the limit on blocks.
constexpr size_t kSliceBytes = 256;

// Sorts the positions of `ids` by range of hashes, and returns the bounds of each range's positions.
std::vector<uint32_t> SortByRange(std::span<const uint64_t> ids, uint32_t ranges, std::vector<uint32_t>& positions) {
  positions.resize(ids.size());
  std::vector<uint32_t> bounds(ranges + 1);
  if (ranges == 1) {
    std::iota(positions.begin(), positions.end(), 0);
    bounds.back() = ids.size();
    return bounds;
  }
  std::vector<uint32_t> range_of(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) ++bounds[(range_of[i] = RangeOf(HashId(ids[i]), ranges)) + 1];
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  std::vector<uint32_t> next = bounds;
  for (uint32_t i = 0; i < ids.size(); ++i) positions[next[range_of[i]]++] = i;
  return bounds;
}

// Messages for different ranges of a server's hashes meet different stripes of its cache, so they never wait for each
// other. But a bag that is spread over ranges costs one sum per range.
uint32_t RangesPerServer(std::span<const TableRows> batch, size_t servers, size_t message_bytes) {
  constexpr size_t kMaxRanges = 64;
  constexpr size_t kMinIdsPerSum = 16;
  size_t bytes = 0;
  size_t most = kMaxRanges;
  for (const TableRows& rows : batch) {
    bytes += rows.ids.size() * rows.table->row_bytes;
    if (rows.bags > 0) most = std::min(most, rows.ids.size() / rows.bags / kMinIdsPerSum / servers + 1);
  }
  // Rounding up to a power of two keeps a server's cores evenly busy until the last message.
  return std::min(std::bit_ceil(bytes / servers / message_bytes + 1), most);
}

}  // namespace

Routing::Routing(const Cluster& cluster, std::span<const TableRows> batch)
    : batch_(batch), positions_(batch.size()), message_counts_(cluster.size()) {
  // The ranges are of about equal size, and seldom need a second message.
  const size_t most_bytes = std::min(2 * kMessageBytes, cluster.max_write_bytes());
  const uint32_t per_server = RangesPerServer(batch, cluster.size(), std::min(kMessageBytes, most_bytes));
  const uint32_t ranges = per_server * cluster.size();
  // For each range, the message being filled and the room left in it.
  std::vector<std::pair<size_t, size_t>> filling(ranges);
  for (size_t table = 0; table < batch.size(); ++table) {
    const size_t row_bytes = batch[table].table->row_bytes;
    const std::vector<uint32_t> bounds = SortByRange(batch[table].ids, ranges, positions_[table]);
    for (size_t range = 0; range < ranges; ++range) {
      auto& [message, room] = filling[range];
      for (size_t begin = bounds[range]; begin < bounds[range + 1];) {
        if (room < row_bytes) {
          message = messages_.size();
          messages_.push_back({range / per_server, message_counts_[range / per_server]++});
          room = std::max(most_bytes, row_bytes);
        }
        const size_t count = std::min(room / row_bytes, bounds[range + 1] - begin);
        messages_[message].slices.push_back({table, std::span(positions_[table]).subspan(begin, count)});
        room -= std::min(room, count * row_bytes + kSliceBytes);
        begin += count;
      }
    }
  }
  std::ranges::stable_sort(messages_, {}, &Message::number);
}

void Routing::Pack(const Slice& slice, v1::RowBlock& block) const {
  const TableRows& rows = batch_[slice.table];
  *block.mutable_table() = rows.table->Ref();
  PackParts(rows.ids, 1, slice.positions, *block.mutable_ids());
  PackParts(rows.values, rows.table->dim, slice.positions, *block.mutable_values());
  PackParts(rows.tallies, 1, slice.positions, *block.mutable_counts());
  PackParts(rows.state, rows.state.size() / rows.ids.size(), slice.positions, *block.mutable_state());
  PackParts(rows.idle_s, 1, slice.positions, *block.mutable_idle_s());
  if (rows.wire_type == v1::FLOAT32) return;
  const std::span<const float> floats = Unpacked<float>(block.values());
  std::string encoded(EncodedBytes(rows.wire_type, floats.size()), '\0');
  Encode(rows.wire_type, floats, encoded.data());
  block.set_value_type(rows.wire_type);
  block.set_values(std::move(encoded));
}

}  // namespace emberps
