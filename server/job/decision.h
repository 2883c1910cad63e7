#pragma once

#include <map>
#include <memory>
#include <variant>
#include <vector>

#include "common/deadline.h"
#include "emberps_v1/stored.pb.h"

namespace emberps::server {

// The call is answered.
struct Done {};

// The call waits for others. Ask again when the job changes, or after `timeout`, since a lease lapses in silence.
struct Wait {
  Clock::duration timeout;
};

// A sync step that has all its shares. Commit its records, which EmitStep makes, and ask again.
struct ReadyStep {
  uint64_t step;
  // It may hold a part of this step already.
  v1::JobProgress progress;
  // The parts of each share that counts, by rank.
  std::map<uint32_t, std::vector<std::shared_ptr<const v1::ShareRequest>>> shares;
};

// What the job state machine wants done about a call. A StoredJob is a change: commit it, and ask again.
using Decision = std::variant<Done, Wait, v1::StoredJob, ReadyStep>;

}  // namespace emberps::server
