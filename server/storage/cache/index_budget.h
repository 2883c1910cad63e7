#pragma once

#include <cstddef>
#include <deque>

#include "common/background_task.h"
#include "server/storage/cache/stripe.h"
#include "server/storage/store/live_files.h"

namespace emberps::server {

// Lends up to a quarter of the cache's memory to the store's indexes, once those outgrow their own. A byte of index
// saves far more reads than a byte of rows. The indexes get only what has gone back to the system, so that the two
// together stay within one budget.
class IndexBudget {
 public:
  // The indexes have `own_bytes` without a loan.
  IndexBudget(std::deque<Stripe>& stripes, size_t stripe_bytes, LiveFiles& files, size_t own_bytes)
      : stripes_(stripes), stripe_bytes_(stripe_bytes), files_(files), own_bytes_(own_bytes) {}

 private:
  BackgroundTask::Pause Adjust();

  std::deque<Stripe>& stripes_;
  const size_t stripe_bytes_;
  LiveFiles& files_;
  const size_t own_bytes_;
  // Of each stripe.
  size_t lent_bytes_ = 0;
  BackgroundTask task_{Milliseconds(0), [this] { return Adjust(); }};
};

}  // namespace emberps::server
