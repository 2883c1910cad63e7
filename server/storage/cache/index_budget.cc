#include "server/storage/cache/index_budget.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <span>

namespace emberps::server {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// Returns how many bytes went back. The kernel would fill a part of a huge page again.
size_t ReleaseHugePages(std::span<char> memory) {
  void* begin = memory.data();
  size_t bytes = memory.size();
  if (std::align(kHugePage, kHugePage, begin, bytes) == nullptr) return 0;
  bytes -= bytes % kHugePage;
  return madvise(begin, bytes, MADV_DONTNEED) == 0 ? bytes : 0;
}

}  // namespace

BackgroundTask::Pause IndexBudget::Adjust() {
  const size_t lacking = std::max(files_.wanted_bytes(), own_bytes_) - own_bytes_;
  // Whole huge pages, and one more because the loan does not begin at one.
  const size_t wanted = lacking == 0 ? 0 : (lacking / stripes_.size() / kHugePage + 2) * kHugePage;
  // Each rise makes the rows move, so the loan does not follow the swings of compaction. It rises in small steps, since
  // the next insertion evicts rows for a whole step.
  if (wanted > lent_bytes_) lent_bytes_ = std::min(lent_bytes_ + stripe_bytes_ / 64, stripe_bytes_ / 4);
  if (wanted < lent_bytes_ / 4) lent_bytes_ = wanted;

  size_t released = 0;
  for (Stripe& stripe : stripes_) {
    const MutexLock lock(stripe.mutex);
    // A stripe that has all its rows needs no index, and a loan could make it lose some.
    const bool needs_store = stripe.arena.evictions() > 0 || stripe.misses > stripe.arena.rows() / 2;
    released += ReleaseHugePages(stripe.arena.Lend(needs_store ? lent_bytes_ : 0));
  }
  files_.SetBudget(own_bytes_ + released);
  return Milliseconds(500);
}

}  // namespace emberps::server
