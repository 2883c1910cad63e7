// A process's threads step together, and processes never wait for each other.
#include "worker/communicator/lockstep.h"

namespace emberps {
namespace {

class HalfAsync final : public LockstepCommunicator {
 public:
  using LockstepCommunicator::LockstepCommunicator;

 private:
  absl::Status Send(std::vector<PackedMessage> mean) override {
    RetryPolicy policy = cluster_.retry_policy();
    policy.window = settings_.thread_pool_size;
    Calls calls(cluster_, policy);
    StartPushes(calls, std::move(mean));
    return calls.Finish();
  }
};

}  // namespace

std::unique_ptr<Communicator> MakeHalfAsync(const Communicator::Context& context) {
  return std::make_unique<HalfAsync>(context);
}

}  // namespace emberps
