#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <thread>

#include "common/mutex.h"
#include "server/replication/source.h"
#include "server/storage/journal.h"

namespace emberps::server {

// The source's records that this server cannot apply yet. A thread of its own takes them as they are written and puts
// them into a journal, so the source need not keep them however long a copy takes. It stops for good at a refusal, at a
// rewind, or when the records take as much of the disk as is still free. One thread at a time uses it.
class Spool {
 public:
  // An empty journal, in place of whatever its folder held.
  struct Folder {
    static absl::StatusOr<Folder> Create(const std::filesystem::path& path);

    std::filesystem::path path;
    std::shared_ptr<Journal> journal;
  };

  // Begins with the record after `point`. `source` must outlive this.
  Spool(Source& source, const v1::RecoveryPoint& point, Folder folder);
  // Removes the folder that it writes to.
  ~Spool();

  // Of the last record that it has taken, or else why it has stopped.
  absl::StatusOr<v1::Position> position() const;
  // Waits until it has record `sequence`, or all that the source had at some moment after this call began. HISTORY_LOST
  // even then, if the source's history has gone back.
  absl::Status Await(uint64_t sequence, const std::stop_token& stop) const;

  // Goes on in another folder, and leaves the records so far as a synced journal in the present one.
  absl::Status SwitchTo(Folder next);
  // Answers a request for records as the source would, but without waiting. It forgets those before.
  absl::StatusOr<v1::FollowReply> Read(const v1::FollowRequest& request);

 private:
  void TakeRecords(const std::stop_token& stop, v1::FollowRequest request);
  absl::Status Append(const v1::FollowReply& reply) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Source& source_;
  const uint32_t rewinds_;

  mutable Mutex mutex_;
  mutable CondVar changed_;
  Folder folder_ ABSL_GUARDED_BY(mutex_);
  v1::Position position_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  // How often the source has answered, and its last record at the latest answer.
  uint64_t replies_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t source_sequence_ ABSL_GUARDED_BY(mutex_) = 0;
  std::jthread thread_;
};

}  // namespace emberps::server
