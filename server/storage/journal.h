#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "server/storage/file.h"
#include "server/storage/frame.h"
#include "server/storage/sync_mark.h"

namespace emberps::server {

// Numbered, checksummed records in a folder of segment files. Append and StartSegment are called by one thread at a
// time; the rest is thread-safe.
class Journal {
 public:
  using Visitor = absl::FunctionRef<absl::Status(uint64_t sequence, std::string payload)>;

  // Deleting this file is how an operator gives up the records from some damage on.
  static constexpr const char* kMarkFile = "SYNCED";

  // Makes durable whatever the folder holds.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(const std::filesystem::path& folder);

  // Visits the records that follow `after`, in order. Call it once, before anything is appended or released. Damage
  // past the last record known to be synced is a torn tail, and is cut off. Before it, damage is DATA_LOSS.
  absl::Status Replay(uint64_t after, Visitor visit);

  // Removes the records after `last`. Call it instead of Replay, and open the journal again to use it.
  absl::Status CutAfter(uint64_t last);

  // Within a segment, `sequence` is one more than the last. A failure leaves the journal as it was.
  absl::Status Append(uint64_t sequence, FrameHeader header, absl::Span<const absl::string_view> payload);

  // If the last file has at least `min_bytes`, the next record begins a new one, so that all before can be released.
  void StartSegment(uint64_t min_bytes = 0);

  // Makes the records up to `sequence` durable, sharing one sync among callers. After a failed sync nobody can tell
  // what the disk holds, so from then on Sync and Append fail.
  absl::Status Sync(uint64_t sequence);

  // Deletes segments that hold nothing after `sequence`, at which StartSegment was called, from the oldest on and for
  // as long as the journal has more than `kept_bytes`. The records up to `sequence` must be stored elsewhere, and a
  // later Replay that finds fewer is DATA_LOSS.
  absl::Status Release(uint64_t sequence, uint64_t kept_bytes = 0);

  // Of the records after `after` and up to `last`, reads the first, and more up to `bytes` in all. `offset` is what the
  // call before left in it, or any guess. JOURNAL_TRIMMED if they have been released.
  absl::StatusOr<std::vector<std::string>> Read(uint64_t after, uint64_t last, size_t bytes, uint64_t& offset) const;

  // Whether Sync and Append have failed for good. It never waits for the disk.
  bool broken() const { return is_broken_; }

  // The journal holds the records after this one.
  uint64_t released() const;
  uint64_t bytes() const { return bytes_; }
  uint64_t bytes_ever_appended() const { return bytes_ever_appended_; }

 private:
  struct Segment {
    uint64_t first_sequence;
    File file;
    uint64_t bytes = 0;
    bool unsynced = false;
    bool entry_unsynced = false;
  };

  Journal(File folder, SyncMark mark, std::deque<std::shared_ptr<Segment>> segments);

  absl::Status CutTail(size_t segment_number, uint64_t offset);
  absl::Status SyncSegments() ABSL_EXCLUSIVE_LOCKS_REQUIRED(sync_mutex_);
  void BreakOn(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RaiseMark(uint64_t sequence) ABSL_EXCLUSIVE_LOCKS_REQUIRED(sync_mutex_);

  const File folder_;

  // Held through Release.
  Mutex release_mutex_ ABSL_ACQUIRED_BEFORE(sync_mutex_);
  // Held through a sync.
  Mutex sync_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  // Holds `synced_`. It is written after each sync and not synced itself, so it may understate but never overstates.
  SyncMark mark_ ABSL_GUARDED_BY(sync_mutex_);
  uint64_t synced_ ABSL_GUARDED_BY(sync_mutex_);

  mutable Mutex mutex_;
  // The lock also guards each segment's size and flags.
  std::deque<std::shared_ptr<Segment>> segments_ ABSL_GUARDED_BY(mutex_);
  bool start_segment_ ABSL_GUARDED_BY(mutex_) = true;
  uint64_t appended_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status broken_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> is_broken_ = false;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<uint64_t> bytes_ever_appended_ = 0;
};

}  // namespace emberps::server
