// A step only queues its batch. Senders merge and push in the background, and dense values follow at their own pace.
#include <atomic>
#include <thread>
#include <utility>

#include "common/background_task.h"
#include "worker/communicator/direct.h"
#include "worker/communicator/merge_queue.h"
#include "worker/tables/message_plan.h"

namespace emberps {
namespace {

constexpr Milliseconds kWaitPeriod(10);

class Async final : public DirectCommunicator {
 public:
  explicit Async(const Context& context)
      : DirectCommunicator(context),
        queue_({.capacity = static_cast<size_t>(settings_.send_queue_size),
                .max_merged = static_cast<size_t>(settings_.max_merge_var_num),
                .senders = static_cast<size_t>(settings_.thread_pool_size),
                .idle_time = settings_.send_wait_times * kWaitPeriod},
               cluster_.health()),
        receiver_(std::nullopt, [this] {
          cluster_.health().Update(Refresh()).IgnoreError();
          return std::nullopt;
        }) {
    for (int64_t i = 0; i < settings_.thread_pool_size; ++i) senders_.emplace_back([this] { SendUntilClosed(); });
  }

  ~Async() override { queue_.Close(); }

  absl::Status Pull(std::span<const RowRead> reads, RoundTrips* round_trips) override {
    if (settings_.max_staleness != kNoLimit) EMBER_RETURN_IF_ERROR(queue_.Drain(settings_.max_staleness));
    return DirectCommunicator::Pull(reads, round_trips);
  }

  absl::Status PullDense(RemoteTable& table, std::span<float> values) override {
    // Read first, so that the difference cannot be negative.
    const uint64_t refreshed = steps_refreshed_;
    if (std::cmp_greater(queue_.put() - refreshed, settings_.max_staleness)) {
      EMBER_RETURN_IF_ERROR(queue_.Drain(settings_.max_staleness));
      EMBER_RETURN_IF_ERROR(Refresh());
    }
    return DirectCommunicator::PullDense(table, values);
  }

  absl::Status Refresh() override {
    const uint64_t applied = queue_.done();
    EMBER_RETURN_IF_ERROR(DirectCommunicator::Refresh());
    // If two refreshes race, the lower count may stay, which costs one more refresh and breaks no bound.
    steps_refreshed_ = applied;
    return absl::OkStatus();
  }

  absl::Status Step(uint64_t /*trainer*/, Batch batch) override { return queue_.Put(std::move(batch)); }

  absl::Status Drain() override {
    SendOnThisThread();
    return queue_.Drain();
  }

  uint64_t QueueDepth() override { return queue_.depth(); }

 private:
  void SendUntilClosed() {
    while (std::optional<MergeQueue::Merged> merged = queue_.Take()) {
      if (!merged->writer) Start(*merged, cluster_.retry_policy());
      Finish(*merged);
    }
  }

  // A caller that will wait anyway sends a lone batch itself, which spares it the waits for a sender to wake and to
  // wake it again. Its user may interrupt it, and that must lose no gradient. So it starts no more than it can without
  // waiting, and leaves the rest to a sender before the calls first check for an interrupt.
  void SendOnThisThread() {
    constexpr size_t kMaxBytes = size_t{8} << 20;
    // A refresh or a repair would make calls of its own, which check for an interrupt.
    if (settings_.independent_recv_thread == 0 || settings_.allow_data_loss != 0) return;
    std::optional<MergeQueue::Merged> merged = queue_.TakeOnly(
        [&](const Batch& batch) { return batch.Cost(*cluster_.servers(), kMessageBytes) <= kMaxBytes; });
    if (!merged) return;
    RetryPolicy policy = cluster_.retry_policy();
    policy.window = SIZE_MAX;
    const Deadline deadline = Clock::now() + Health::kCheckPeriod / 2;
    Start(*merged, policy);
    merged->writer->Await(deadline) ? Finish(*merged) : queue_.GiveBack(*std::move(merged));
  }

  void Start(MergeQueue::Merged& merged, const RetryPolicy& policy) {
    ++sends_;
    if (settings_.is_sgd_optimizer == 0) merged.sum.Divide(merged.count);
    const std::shared_ptr<ServerSet> set = cluster_.servers();
    merged.writer = std::make_unique<RowWriter>(cluster_, set, policy);
    for (PackedMessage& message : TakeMessages(merged.sum, *set)) merged.writer->Start(std::move(message));
  }

  void Finish(MergeQueue::Merged& merged) {
    // The trainers get a failure from Health.
    cluster_.health().Update(AwaitApplied(merged)).IgnoreError();
    queue_.Done(merged);
  }

  absl::Status AwaitApplied(MergeQueue::Merged& merged) {
    EMBER_RETURN_IF_ERROR(std::exchange(merged.writer, nullptr)->Finish().status());
    if (settings_.independent_recv_thread == 0) return Refresh();
    const uint64_t before = batches_sent_.fetch_add(merged.count);
    const auto period = static_cast<uint64_t>(settings_.min_send_grad_num_before_recv);
    if (before / period != (before + merged.count) / period) receiver_.Request();
    return absl::OkStatus();
  }

  MergeQueue queue_;
  std::atomic<uint64_t> batches_sent_ = 0;
  // The dense copies hold at least this many of the worker's first steps.
  std::atomic<uint64_t> steps_refreshed_ = 0;
  BackgroundTask receiver_;
  std::vector<std::jthread> senders_;
};

}  // namespace

std::unique_ptr<Communicator> MakeAsync(const Communicator::Context& context) {
  return std::make_unique<Async>(context);
}

}  // namespace emberps
