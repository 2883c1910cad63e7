#include "server/service/heap_trimmer.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace emberps::server {
namespace {

// Beside the cache.
constexpr size_t kUntrimmedBytes = size_t{250} << 20;
// Since the last trim. A server that really needs its memory is not trimmed over and over.
constexpr size_t kGrowthBytes = size_t{48} << 20;

}  // namespace

size_t ResidentBytes() {
  size_t mapped = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * getpagesize();
}

HeapTrimmer::HeapTrimmer(size_t cache_bytes)
    : floor_(cache_bytes + kUntrimmedBytes), threshold_(floor_), task_(Milliseconds(0), [this] { return Check(); }) {}

BackgroundTask::Pause HeapTrimmer::Check() {
  size_t resident = ResidentBytes();
  if (resident > threshold_) {
    malloc_trim(0);
    resident = ResidentBytes();
    threshold_ = SIZE_MAX;
  }
  threshold_ = std::max(floor_, std::min(threshold_, resident + kGrowthBytes));
  return Milliseconds(resident + 2 * kGrowthBytes > floor_ ? 20 : 200);
}

}  // namespace emberps::server
