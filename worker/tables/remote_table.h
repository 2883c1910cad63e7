#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tally.h"
#include "emberps/table.h"
#include "emberps_v1/rows.pb.h"

namespace emberps {

// How the workers divide into groups that each train their own copy of a dense table.
struct Grouping {
  // The name that the user gave.
  std::string base_name;
  int size = 1;
  int count = 1;
  bool consecutive = true;
  // The root's rank within its group.
  int root = 0;

  int GroupOf(int rank) const { return consecutive ? rank / size : rank % count; }
  int RootOf(int group) const { return consecutive ? group * size + root : root * count + group; }
  // The servers know each copy as a table of its own.
  std::string TableName(int group) const {
    return count == 1 ? base_name : base_name + "/group-" + std::to_string(group);
  }
};

// What a client knows of an open table. Thread-safe.
class RemoteTable : public std::enable_shared_from_this<RemoteTable> {
 public:
  RemoteTable(const v1::TableInfo& info, Grouping groups, v1::ValueType sparse_wire_type = v1::FLOAT32);

  const std::string& name() const { return spec.name(); }
  bool dense() const { return !dense_ids.empty(); }
  v1::TableRef Ref() const;

  // Whether the table is still there, as far as this client knows, and `count` floats are one row for each of `ids`
  // ids, or the whole of a dense table. `what` names the floats in an error.
  absl::Status CheckBuffer(size_t ids, size_t count, absl::string_view what) const;
  // The same for values that will be sent, which must be finite.
  absl::Status CheckValues(size_t ids, std::span<const float> values, absl::string_view what) const;
  absl::Status CheckLookup(const SparseLookup& lookup) const;
  absl::Status CheckNotDropped() const;
  // Returns one tally per id, or none if `counts` are all empty.
  absl::StatusOr<std::vector<Tally>> CheckCounts(size_t ids, const Counts& counts) const;

  const v1::TableSpec spec;
  const Grouping grouping;
  const uint64_t owner;
  const size_t dim;
  const size_t row_bytes;
  // The type of the values in the table's pulls, lookups and pushes.
  const v1::ValueType wire_type;
  // Whether its pushes carry counts.
  const bool tallied;
  // These three describe a dense table, and are empty for a sparse one.
  const std::vector<size_t> shape;
  const size_t dense_size;
  const std::vector<uint64_t> dense_ids;

  std::atomic<uint64_t> id;
  // The learning rate as last seen, for GEO's own optimizer and for repairing a server.
  std::atomic<double> lr;
  std::atomic<bool> dropped = false;
  // Whether the communicator has a copy of this dense table, and whether Broadcast has run for it.
  std::atomic<bool> copied = false;
  std::atomic<bool> broadcast = false;
};

}  // namespace emberps
