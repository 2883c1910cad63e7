#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "common/hashing.h"
#include "common/math/codec.h"
#include "common/math/initializer.h"
#include "common/math/optimizer.h"
#include "common/packed.h"
#include "emberps_v1/stored.pb.h"
#include "server/storage/row.h"
#include "server/table/expiry_pacer.h"

namespace emberps::server {

// One table on this server: its definition, its maths and its counters. Its rows are in the cache and the store.
// Requests hold it by shared pointer, so it outlives a drop. Thread-safe.
struct Table {
  // `stored_counts` is empty if the store holds nothing of this table.
  explicit Table(const v1::StoredTable& stored, std::optional<RowCounts> stored_counts = std::nullopt);

  RowKey KeyOf(uint64_t row_id) const { return {HashId(row_id), key_prefix, row_floats}; }
  RowKey KeyAt(uint64_t hash) const { return {hash, key_prefix, row_floats}; }
  RowCounts counts() const { return {rows, waiting_rows}; }
  v1::TableRef Ref() const;
  v1::StoredTable Save() const;
  v1::TableInfo Describe() const;

  // `floats` are those that follow the head of a row with weights, and need no alignment.
  void ReadWeights(const void* floats, float* weights) const {
    const char* bytes = static_cast<const char*>(floats) + weights_at * sizeof(float);
    if (value_type == v1::FLOAT32) {
      CopyRow(bytes, dim * sizeof(float), reinterpret_cast<char*>(weights));
    } else {
      Decode(value_type, bytes, {weights, dim});
    }
  }

  const v1::TableSpec spec;
  const uint64_t id;
  const uint64_t owner;
  const uint32_t key_prefix;
  const size_t dim;
  const RowOptimizer optimizer;
  const RowInitializer initializer;
  // Whether the store may have held keys of it when it was opened.
  const bool was_stored;
  // A serving copy has weights alone, and takes no changes.
  const bool serving_copy;
  const bool keeps_counts;
  const bool has_admission;
  // A row's floats are a Tally if it keeps counts, the weights in this type, and the optimizer's state.
  const v1::ValueType value_type;
  const uint32_t weights_at;
  const uint32_t state_at;
  const uint32_t row_floats;

  // These change only when a record is numbered.
  std::atomic<double> lr;
  std::atomic<bool> filled;
  std::atomic<bool> dropped = false;

  // `rows` includes `waiting_rows`.
  std::atomic<int64_t> rows;
  std::atomic<int64_t> waiting_rows;
  // Since it was opened.
  std::atomic<int64_t> deleted_rows = 0;
  std::atomic<uint64_t> overflows = 0;
  // Counts applied changes, from a random start so that it says nothing across a restart.
  std::atomic<uint64_t> version;

  mutable ExpiryPacer expiry;
};

}  // namespace emberps::server
