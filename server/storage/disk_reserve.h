#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/status.h"
#include "common/file_descriptor.h"
#include "common/mutex.h"

namespace emberps::server {

// A file that only holds disk space, so that a full disk still has room for what it takes to free it. Thread-safe.
class DiskReserve {
 public:
  static constexpr const char* kFile = "RESERVE";
  static constexpr uint64_t kBytes = uint64_t{4} << 20;

  // While it exists, the reserve keeps at most `kept_bytes` and cannot be filled. There is one at a time.
  class ScopedRelease {
   public:
    ScopedRelease(DiskReserve& reserve, uint64_t kept_bytes);
    ScopedRelease(const ScopedRelease&) = delete;
    ~ScopedRelease();

   private:
    DiskReserve& reserve_;
  };

  // If the disk is full, it gives up what an earlier server has reserved, so that this one can start.
  explicit DiskReserve(const std::filesystem::path& folder);

  // Makes the reserve whole, which costs nothing if it is. UNAVAILABLE if the disk has no room for that.
  absl::Status Fill();
  // Frees enough for a small record. Returns false if it has only what is kept for a ScopedRelease.
  bool Draw();

 private:
  void ShrinkTo(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path path_;
  Mutex mutex_;
  FileDescriptor file_ ABSL_GUARDED_BY(mutex_);
  uint64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool lent_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace emberps::server
