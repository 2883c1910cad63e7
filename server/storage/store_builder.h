#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "server/storage/write_back.h"

namespace emberps::server {

// Fills a store from a stream of rows, for a restore, a follower's copy or a served checkpoint. Not thread-safe.
class StoreBuilder {
 public:
  // The key of the metadata that says which checkpoints a state descends from.
  static constexpr const char* kAncestryKey = "ancestry";

  // Adds tables to a store that is in use.
  explicit StoreBuilder(std::shared_ptr<RowStore> store) : store_(std::move(store)), batch_(std::in_place, *store_) {}
  // Begins a new state in `folder`, in place of whatever that holds.
  static absl::StatusOr<std::unique_ptr<StoreBuilder>> ForNewState(const std::filesystem::path& folder);

  // Rows come in ascending order of their keys.
  absl::Status Add(const RowKey& key, absl::string_view row);
  RowCounts CountsOf(uint32_t key_prefix) { return counts_[key_prefix]; }
  // Makes the rows durable, atomically with the metadata. No row may follow.
  absl::Status Commit(const RowStore::Metadata& metadata);

  // After Commit: makes a new state one that Database::Open recovers from `point`, and closes it.
  absl::Status Seal(const v1::RecoveryPoint& point);

 private:
  std::shared_ptr<RowStore> store_;
  std::optional<RowStore::Batch> batch_;
  StoredCounts counts_;
  uint64_t highest_sequence_ = 0;
};

}  // namespace emberps::server
