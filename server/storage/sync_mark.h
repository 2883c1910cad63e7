#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "server/storage/file.h"

namespace emberps::server {

// The file that holds the journal's last record known to be on disk. It holds the number twice, and overwrites one copy
// at a time, so a write that fails halfway leaves the other. One thread at a time may use it.
class SyncMark {
 public:
  static absl::Status Create(const std::filesystem::path& path);
  // DATA_LOSS if neither copy is sound.
  static absl::StatusOr<SyncMark> Open(const std::filesystem::path& path);

  // What it held when it was opened.
  uint64_t opened_at() const { return opened_at_; }

  // After a failure it holds `sequence` or an earlier call's.
  absl::Status Write(uint64_t sequence);
  absl::Status Sync() const { return file_.Sync(); }

 private:
  SyncMark(File file, uint64_t sequence, int sound_copy)
      : file_(std::move(file)), opened_at_(sequence), sound_copy_(sound_copy) {}

  File file_;
  uint64_t opened_at_;
  // 0 or 1. It is overwritten only once the other is sound too.
  int sound_copy_;
};

}  // namespace emberps::server
