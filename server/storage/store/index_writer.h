#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/storage/file.h"
#include "server/storage/store/index_format.h"

namespace emberps::server {

// Writes the index of a table file while that is written. It is not synced, since a store can do without it for a
// while. Not thread-safe.
class IndexWriter {
 public:
  IndexWriter(uint64_t id, File file) : id_(id), file_(std::move(file)) {}

  // Keys come in ascending order, and each block's are followed by its size in the table file, trailer included.
  void AddKey(StoreKey key) { block_keys_.push_back(key); }
  void EndBlock(uint64_t bytes);

  // Also reports an earlier failure.
  absl::StatusOr<IndexLink> Finish();

 private:
  void EndPage();
  void WriteBuffer();

  const uint64_t id_;
  const File file_;
  std::vector<StoreKey> block_keys_;
  uint32_t block_offset_ = 0;

  // The page that is being filled.
  PageEntry page_{};
  std::vector<uint64_t> hashes_;
  std::vector<Fence> fences_;

  std::vector<PageEntry> directory_;
  std::string buffer_;
  uint64_t written_ = 0;
  absl::Status status_;
};

}  // namespace emberps::server
