// A process's threads step together, and processes never wait for each other.
#include "worker/communicator/lockstep.h"

namespace emberps {
namespace {

class HalfAsync final : public LockstepCommunicator {
 public:
  using LockstepCommunicator::LockstepCommunicator;

 private:
  absl::Status Send(const Batch& mean) override {
    RetryPolicy policy = cluster_.retry_policy();
    policy.window = settings_.thread_pool_size;
    return WriteRows(cluster_, v1::RowChange::PUSH, mean.Rows(), policy);
  }
};

}  // namespace

std::unique_ptr<Communicator> MakeHalfAsync(const Communicator::Context& context) {
  return std::make_unique<HalfAsync>(context);
}

}  // namespace emberps
