#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/tally.h"

namespace emberps::server {

enum class RowKind : uint8_t {
  kAbsent = 0,   // Never stored, or deleted. Only the header means anything; stored, it is a tombstone.
  kWeights = 1,  // A Tally if the table keeps counts, the weights and the optimizer's state follow.
  kWaiting = 2,  // Not admitted yet. Only the Tally follows.
};

// A history that begins at or below this number cannot outgrow a row's stamp.
inline constexpr uint64_t kHighestSequence = uint64_t{1} << 55;

#pragma pack(push, 4)
// The head of a row, in the cache and in RocksDB alike. Its floats follow it in memory.
struct Row {
  uint64_t sequence : 56;  // The row's stamp: the number of the record that last changed it.
  RowKind kind : 8;
  uint32_t time;  // Of the last change, in seconds since 1970.

  bool has_weights() const { return kind == RowKind::kWeights; }
  bool present() const { return has_weights() || kind == RowKind::kWaiting; }
  float* floats() { return reinterpret_cast<float*>(this + 1); }
  const float* floats() const { return reinterpret_cast<const float*>(this + 1); }
};
#pragma pack(pop)
static_assert(sizeof(Row) == 12);

// How many rows are present and how many of those are waiting, or a change to that.
struct RowCounts {
  int64_t present = 0;
  int64_t waiting = 0;

  void Change(RowKind from, RowKind to) {
    present += int{to != RowKind::kAbsent} - int{from != RowKind::kAbsent};
    waiting += int{to == RowKind::kWaiting} - int{from == RowKind::kWaiting};
  }
  int64_t with_weights() const { return present - waiting; }
};

struct RowKey {
  uint64_t hash;
  uint32_t table;   // The table's key prefix.
  uint32_t floats;  // Words of 4 bytes that follow the head of a row with weights.

  size_t row_bytes() const { return sizeof(Row) + floats * sizeof(float); }

  // RocksDB's order.
  bool operator<(const RowKey& other) const { return std::tie(table, hash) < std::tie(other.table, other.hash); }
};

// Each gets a row's stored bytes, and may end the visit with an error.
using RowVisitor = absl::FunctionRef<absl::Status(uint64_t hash, absl::string_view row)>;
using TableRowVisitor = absl::FunctionRef<absl::Status(uint32_t table, uint64_t hash, absl::string_view row)>;

// Stored bytes need not be aligned.
inline Row HeaderOf(absl::string_view bytes) {
  Row row;
  std::memcpy(&row, bytes.data(), sizeof row);
  return row;
}

inline size_t StoredSize(const Row& row, const RowKey& key) {
  if (row.has_weights()) return key.row_bytes();
  return row.present() ? std::min(sizeof(Row) + sizeof(Tally), key.row_bytes()) : sizeof(Row);
}

// The bytes of `row` as they are stored.
inline absl::string_view StoredBytes(const Row& row, const RowKey& key) {
  return {reinterpret_cast<const char*>(&row), StoredSize(row, key)};
}

// Rows of one table lie one after another as their hash and their stored bytes, in checkpoints and for followers.

inline void AppendHashedRow(std::string& rows, uint64_t hash, absl::string_view row) {
  rows.append(reinterpret_cast<const char*>(&hash), sizeof hash).append(row.data(), row.size());
}

// Takes the first off `rows`, and sets the hash of `key`. Empty if it is cut short or of no known kind.
inline absl::string_view TakeHashedRow(absl::string_view& rows, RowKey& key) {
  if (rows.size() < sizeof key.hash + sizeof(Row)) return {};
  std::memcpy(&key.hash, rows.data(), sizeof key.hash);
  const Row head = HeaderOf(rows.substr(sizeof key.hash));
  const absl::string_view row = rows.substr(sizeof key.hash, StoredSize(head, key));
  if (row.size() != StoredSize(head, key) || head.kind > RowKind::kWaiting) return {};
  rows.remove_prefix(sizeof key.hash + row.size());
  return row;
}

}  // namespace emberps::server
