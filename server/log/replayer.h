#pragma once

#include <deque>
#include <future>

#include "common/background_task.h"
#include "server/log/applier.h"

namespace emberps::server {

// DATA_LOSS if `payload` is not a record.
absl::StatusOr<LogEntry> ParseEntry(uint64_t sequence, std::string payload);

// Gives the Applier records that have their numbers already, from this server's journal or from its source. It prepares
// them in order, so that none holds room in the cache that an earlier one needs, and applies several at once. Used by
// one thread at a time.
class Replayer {
 public:
  explicit Replayer(Applier& applier) : applier_(applier) {}
  ~Replayer() { Drain(0).IgnoreError(); }

  // Starts on the next record. An error may be that of an earlier record. After one, call Finish until it succeeds, and
  // then go on from the log's `appended` watermark.
  absl::Status Add(LogEntry entry, Deadline deadline);
  // Waits until every appended record is applied.
  absl::Status Finish(Deadline deadline);

 private:
  using Task = std::packaged_task<absl::Status()>;
  // It lasts, since starting a thread for each record would add a tenth to a standby's CPU.
  struct Thread {
    // It may be set once the last one has its result.
    Task task;
    BackgroundTask runner{std::nullopt, [this] {
                            std::exchange(task, {})();
                            return std::nullopt;
                          }};
  };

  // The threads take turns, so the next one is free while fewer than all are running. Null if it cannot be started.
  Thread* NextThread();
  // Waits until at most `most` records are running, or for all of them if one has failed.
  absl::Status Drain(size_t most);

  Applier& applier_;
  // A record in pieces that is appended, and has failed since.
  std::unique_ptr<Applier::Operation> unfinished_;
  std::stop_source failed_;
  std::deque<std::future<absl::Status>> running_;
  std::deque<Thread> threads_;
  size_t next_thread_ = 0;
};

}  // namespace emberps::server
