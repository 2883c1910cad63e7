// The living jobs that a restore ends, as the servers and the restore's caller report them.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "emberps_v1/checkpoint.pb.h"

namespace emberps {

// Only a job that restores for itself goes on.
inline bool EndsJob(const v1::CheckpointRequest::Restore& restore, const v1::JobStatus& job) {
  return !restore.has_job() || restore.job() != job.name();
}

inline std::string EndedJobLine(const std::string& checkpoint, const v1::JobStatus& job) {
  return absl::StrCat("restoring ", Quoted(checkpoint), " ends ",
                      job.name().empty() ? "the job without a name" : "job " + Quoted(job.name()),
                      ", which is running with ", RankList(job.live_ranks()));
}

}  // namespace emberps
