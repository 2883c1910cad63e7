#pragma once

#include <functional>
#include <iostream>
#include <queue>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/deadline.h"

namespace emberps::server::simulation {

// True time, since the simulation began. No member sees it.
using Time = Clock::duration;

// Runs events in the order of their times.
class Scheduler {
 public:
  explicit Scheduler(bool tracing) : tracing_(tracing) {}

  Time now() const { return now_; }

  void After(Time delay, std::function<void()> event) {
    queue_.emplace(now_ + delay, events_.size());
    events_.push_back(std::move(event));
  }

  void RunFor(Time span) {
    const Time end = now_ + span;
    while (!queue_.empty() && queue_.top().first <= end) {
      now_ = queue_.top().first;
      const std::function<void()> event = std::move(events_[queue_.top().second]);
      queue_.pop();
      event();
    }
    now_ = end;
  }

  bool tracing() const { return tracing_; }
  template <class... Parts>
  void Trace(const Parts&... parts) const {
    if (tracing_) std::cout << absl::StrCat(now_ / Milliseconds(1), " ms: ", parts...) << '\n';
  }

 private:
  // The index of an event breaks ties.
  using Entry = std::pair<Time, size_t>;

  const bool tracing_;
  Time now_{};
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
  std::vector<std::function<void()>> events_;
};

}  // namespace emberps::server::simulation
