#pragma once

#include "emberps_v1/stored.pb.h"

namespace emberps {

// Applies a journaled change to a job, as StoredJob describes.
inline void ApplyJobChange(const v1::StoredJob& change, v1::StoredJob& job) {
  if (change.has_definition()) {
    job = change;
    return;
  }
  if (change.has_progress()) *job.mutable_progress() = change.progress();
  if (change.has_barrier()) *job.mutable_barrier() = change.barrier();
  for (const auto& [rank, member] : change.members()) (*job.mutable_members())[rank] = member;
  if (!change.failure().empty()) job.set_failure(change.failure());
}

}  // namespace emberps
