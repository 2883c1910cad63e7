#pragma once

#include <cstddef>

#include "common/background_task.h"

namespace emberps::server {

// Of this process, or 0 if it cannot be told.
size_t ResidentBytes();

// Gives freed memory back to the system when the process grows large. malloc keeps it, which is what makes ordinary
// requests fast, but after a flood each of its arenas would hold on to a peak of its own.
class HeapTrimmer {
 public:
  explicit HeapTrimmer(size_t cache_bytes);

 private:
  BackgroundTask::Pause Check();

  const size_t floor_;
  size_t threshold_;
  BackgroundTask task_;
};

}  // namespace emberps::server
