// A step only queues its batch. Senders merge and push in the background, and dense values follow at their own pace.
#include <atomic>
#include <thread>

#include "common/background_task.h"
#include "worker/communicator/direct.h"
#include "worker/communicator/merge_queue.h"

namespace emberps {
namespace {

constexpr Milliseconds kWaitPeriod(10);

class Async final : public DirectCommunicator {
 public:
  explicit Async(const Context& context)
      : DirectCommunicator(context),
        queue_({.capacity = static_cast<size_t>(settings_.send_queue_size),
                .max_merged = static_cast<size_t>(settings_.max_merge_var_num),
                .idle_time = settings_.send_wait_times * kWaitPeriod},
               cluster_.health()),
        receiver_(std::nullopt, [this] {
          cluster_.health().Update(Refresh()).IgnoreError();
          return std::nullopt;
        }) {
    for (int64_t i = 0; i < settings_.thread_pool_size; ++i) senders_.emplace_back([this] { SendUntilClosed(); });
  }

  ~Async() override { queue_.Close(); }

  absl::Status Step(uint64_t /*trainer*/, Batch batch) override { return queue_.Put(std::move(batch)); }

  absl::Status Drain() override { return queue_.Drain(); }
  uint64_t QueueDepth() override { return queue_.depth(); }

 private:
  void SendUntilClosed() {
    while (std::optional<MergeQueue::Merged> merged = queue_.Take()) {
      // The trainers get a failure from Health.
      cluster_.health().Update(Send(*merged)).IgnoreError();
      queue_.Done(*merged);
    }
  }

  absl::Status Send(MergeQueue::Merged& merged) {
    ++sends_;
    if (settings_.is_sgd_optimizer == 0) merged.sum.Divide(merged.count);
    EMBER_RETURN_IF_ERROR(WriteRows(cluster_, v1::RowChange::PUSH, merged.sum.Rows(), cluster_.retry_policy()));
    if (settings_.independent_recv_thread == 0) return Refresh();
    const uint64_t before = batches_sent_.fetch_add(merged.count);
    const auto period = static_cast<uint64_t>(settings_.min_send_grad_num_before_recv);
    if (before / period != (before + merged.count) / period) receiver_.Request();
    return absl::OkStatus();
  }

  MergeQueue queue_;
  std::atomic<uint64_t> batches_sent_ = 0;
  BackgroundTask receiver_;
  std::vector<std::jthread> senders_;
};

}  // namespace

std::unique_ptr<Communicator> MakeAsync(const Communicator::Context& context) {
  return std::make_unique<Async>(context);
}

}  // namespace emberps
