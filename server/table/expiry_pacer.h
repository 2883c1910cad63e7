#pragma once

#include <cstdint>
#include <optional>

#include "common/deadline.h"
#include "common/mutex.h"

namespace emberps::server {

// Keeps one table from gaining rows faster than expiry can delete them. It is told how the passes of expiry go, and
// tells changes how long to wait. It does no I/O and reads no clock. Thread-safe.
//
// Expiry is behind if a pass is late, or if the table is too large for a pass to fit in a period. The table may then
// gain rows at a tenth of the speed at which passes go through it, and afterwards at a quarter. It holds a lifetime's
// and a pass's worth of new rows, so a pass settles at a third of the lifetime at most, whatever a row costs. The limit
// ends when no change has had to wait for a while, or when a pass was very short. Changes are slowed and never stopped,
// however large the backlog is.
class ExpiryPacer {
 public:
  // The longest that a change is told to wait.
  static constexpr Milliseconds kLongestDelay{5000};

  // `lifetime` is the table's `expire_after`.
  explicit ExpiryPacer(std::chrono::seconds lifetime);

  // From the beginning of one pass to that of the next.
  Milliseconds period() const { return period_; }

  void BeginPass(Clock::time_point now);
  // The pass took that long over `rows` more. The oldest of them had outlived the lifetime by `overdue`.
  void Advance(uint64_t rows, Clock::duration took, Clock::duration overdue);
  void EndPass();
  // Waiting would not help a pass that fails, so the limit ends until one advances.
  void FailPass();
  // The passes are another server's from now on, so none is late here.
  void Forget();

  // For how long rows may have outlived the lifetime and one period.
  Clock::duration Backlog(Clock::time_point now) const;

  // When a change may go on. The table has `rows`, and has ever gained `created`.
  Deadline Admit(int64_t rows, int64_t created, Clock::time_point now);

 private:
  Clock::duration Lateness(Clock::time_point now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Milliseconds period_;
  // The speed is that of this much of the latest work. A row's deletion comes a lifetime after it, so with less the
  // limit would swing.
  const double measured_seconds_;

  mutable Mutex mutex_;
  Clock::time_point pass_began_ ABSL_GUARDED_BY(mutex_);
  Clock::duration pass_work_ ABSL_GUARDED_BY(mutex_){};
  // When the last complete pass began, or else the first. So a server's downtime makes no pass late.
  std::optional<Clock::time_point> clean_as_of_ ABSL_GUARDED_BY(mutex_);
  // The most that Advance has reported since the last complete pass.
  Clock::duration overdue_ ABSL_GUARDED_BY(mutex_){};
  // The recent work of passes, which gives their speed. It begins as a guess of little weight, since a stream can add
  // millions of rows before the first pass has read one.
  double rows_ ABSL_GUARDED_BY(mutex_) = 1000;
  double seconds_ ABSL_GUARDED_BY(mutex_) = 0.001;

  int64_t created_ ABSL_GUARDED_BY(mutex_) = 0;
  Deadline limited_until_ ABSL_GUARDED_BY(mutex_);
  // When the limit will have allowed the rows that were created so far.
  Deadline paid_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps::server
