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

absl::Status LongOperation::AwaitLoad(const std::string& name) const {
  while (!FinishedBy(Clock::now() + std::chrono::seconds(2))) {
    LOG(INFO) << "loading " << Quoted(name) << ": " << progress_.done << " of about " << progress_.total << " rows";
  }
  LOG_IF(INFO, outcome_.get().ok()) << "loaded " << progress_.done << " rows of " << Quoted(name);
  return outcome_.get();
}

absl::Status AsFinal(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDataLoss(status) || absl::IsInternal(status)
             ? absl::FailedPreconditionError(status.message())
             : status;
}

}  // namespace emberps::server
