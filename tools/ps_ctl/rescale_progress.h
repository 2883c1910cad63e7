#pragma once

#include <string>

#include "common/deadline.h"
#include "tools/ps_ctl/cluster_view.h"

namespace emberps {

// Describes a rescale's progress, from successive views of the cluster. It does no I/O and reads no clock.
class RescaleProgress {
 public:
  // For example, "copying: 40% of 1000 rows, 200 rows/s, 3 s left". The view's record has a rescale.
  std::string Describe(const ClusterView& view, Clock::time_point now);

  // The rows of the old set, as last seen whole.
  uint64_t rows() const { return rows_; }
  // When it first saw every row copied.
  std::optional<Clock::time_point> copied_at() const { return copied_at_; }

 private:
  // A pass over all the rows.
  struct Pass {
    std::string Describe(const char* verb, uint64_t done, uint64_t total, Clock::time_point now);

    std::optional<Clock::time_point> first_seen;
    uint64_t done_at_first = 0;
  };

  uint64_t rows_ = 0;
  std::optional<Clock::time_point> copied_at_;
  Pass copy_;
  Pass check_;
};

}  // namespace emberps
