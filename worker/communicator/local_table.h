#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/math/optimizer.h"
#include "common/mutex.h"
#include "config/communicator_settings.h"
#include "worker/communicator/writer_estimate.h"
#include "worker/tables/remote_table.h"

namespace emberps {

// GEO's copy of some rows of a table. Each has the weights that this worker trains (`local`), their optimizer state,
// and what the servers are known to hold (`old`). Thread-safe; one thread at a time exchanges, evicts or erases.
class LocalTable {
 public:
  // Rows under distinct ids.
  struct Rows {
    std::vector<uint64_t> ids;
    std::vector<float> values;
  };

  LocalTable(std::shared_ptr<RemoteTable> table, GeoAverage average);

  RemoteTable& table() const { return *table_; }
  size_t bytes() const;

  // Each of these two adds the rows of `fetched` that the copy lacks. If it still lacks some of `ids`, it does nothing
  // else and returns those, to be fetched for the next try.
  std::vector<uint64_t> Read(const Rows& fetched, std::span<const uint64_t> ids, std::span<float> rows);
  std::vector<uint64_t> Update(const Rows& fetched, std::span<const uint64_t> ids, std::span<const float> gradients,
                               std::span<const Tally> tallies);

  // Removes from `ids` those whose rows the copy has. That does not count as a use.
  void OmitHeld(std::vector<uint64_t>& ids) const;

  // Gives (local - old) / n for each row updated since the last round, and adds it to `old`. n is the number of
  // workers, or of the row's writers. `wanted` gets the rows to fetch: all, or those used since the last round and as
  // many others in rotation.
  void BeginRound(bool want_all, Rows& deltas, std::vector<uint64_t>& wanted);

  // local += server - old, then old = server. `server` holds the row of each of `ids` at `positions`.
  // When averaging over writers, the others' change replaces as much of the unsent rest as it is long, and a row that
  // turns out to have no other writer sends its rest in the next round. Returns the number of such rows.
  size_t Receive(std::span<const uint64_t> ids, std::span<const uint32_t> positions, std::span<const float> server);
  // The last received version of a dense table's part on each server. Only the thread that exchanges may use it.
  std::vector<uint64_t>& versions() { return versions_; }

  // Drops rows that owe no delta, the less recently used first, until `wanted_bytes` are freed or none is left.
  void Evict(size_t wanted_bytes);
  void Erase(std::span<const uint64_t> ids);

 private:
  struct Row {
    uint64_t id;
    // local, the optimizer's state, old, and when averaging over writers the part of local that the last round left
    // unsent.
    std::unique_ptr<float[]> floats;
    WriterEstimate writers;
    bool updated = false;
    bool used = false;
    bool referenced = false;
  };

  std::vector<uint64_t> Locate(const Rows& fetched, std::span<const uint64_t> ids, std::vector<Row*>& found)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MarkUsed(Row& row) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether the rest is to be sent instead.
  bool ReplaceRest(Row& row, std::span<const float> change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remove(size_t index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  float* Old(const Row& row) const { return row.floats.get() + dim_ + optimizer_.state_floats(); }
  float* Rest(const Row& row) const { return Old(row) + dim_; }
  size_t row_floats() const { return (by_writers_ ? 3 : 2) * dim_ + optimizer_.state_floats(); }
  size_t row_bytes() const;

  const std::shared_ptr<RemoteTable> table_;
  const bool by_writers_;
  const size_t dim_;
  const RowOptimizer optimizer_;
  std::vector<uint64_t> versions_;

  mutable Mutex mutex_;
  std::vector<Row> rows_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, size_t> index_of_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint64_t> used_ids_ ABSL_GUARDED_BY(mutex_);
  size_t rotation_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t hand_ ABSL_GUARDED_BY(mutex_) = 0;
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace emberps
