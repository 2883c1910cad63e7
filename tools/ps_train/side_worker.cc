#include "tools/ps_train/side_worker.h"

#include "common/random_id.h"
#include "common/status.h"
#include "worker/session.h"

namespace emberps::train {

absl::StatusOr<Worker> ConnectBeside(const Table& table) {
  // A rescale may have replaced the servers of the environment.
  Options options = {.servers = Session::Of(table).cluster().servers()->addresses(),
                     .rank = 0,
                     .world_size = 1,
                     .job_id = absl::StrCat("ps_train.side-", absl::Hex(RandomId())),
                     .strategy = Strategy::Async()};
  EMBER_RETURN_IF_ERROR(options.strategy.Set("wire_type", "fp32"));
  EMBER_RETURN_IF_ERROR(options.strategy.Set("is_sgd_optimizer", true));
  return Worker::Connect(options);
}

}  // namespace emberps::train
