#include "server/checkpoint/long_operation.h"

#include <glog/logging.h>

#include "common/text.h"

namespace emberps::server {

absl::Status LongOperation::Poll(v1::CheckpointReply& reply, Deadline deadline) const {
  reply.set_done(FinishedBy(deadline));
  reply.set_work_done(progress_.done);
  reply.set_work_total(progress_.total);
  return reply.done() ? AsFinal(outcome_.get()) : absl::OkStatus();
}

absl::Status LongOperation::LoadNow(const std::string& name, Work work) {
  const LongOperation load(std::move(work));
  while (!load.FinishedBy(Clock::now() + std::chrono::seconds(2))) {
    LOG(INFO) << "loading " << Quoted(name) << ": " << load.progress_.done << " of about " << load.progress_.total
              << " rows";
  }
  LOG_IF(INFO, load.outcome_.get().ok()) << "loaded " << load.progress_.done << " rows of " << Quoted(name);
  return load.outcome_.get();
}

absl::Status AsFinal(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDataLoss(status) || absl::IsInternal(status)
             ? absl::FailedPreconditionError(status.message())
             : status;
}

}  // namespace emberps::server
