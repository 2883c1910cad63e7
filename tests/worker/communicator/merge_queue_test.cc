#include "worker/communicator/merge_queue.h"

#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

TEST(MergeQueueTest, ABatchThatADrainTookCountsAsASendersAndGoesOnBeforeLaterOnes) {
  Health health;
  MergeQueue queue({.capacity = 4, .max_merged = 1, .senders = 1}, health);
  const auto any = [](const Batch&) { return true; };
  EXPECT_FALSE(queue.TakeOnly(any));
  ASSERT_OK(queue.Put({}));
  EXPECT_FALSE(queue.TakeOnly([](const Batch&) { return false; }));
  MergeQueue::Merged own = queue.TakeOnly(any).value();

  ASSERT_OK(queue.Put({}));
  EXPECT_FALSE(queue.TakeOnly(any));
  std::vector<uint64_t> sent;
  auto sender = InBackground([&] {
    while (const std::optional<MergeQueue::Merged> merged = queue.Take()) {
      sent.push_back(merged->first);
      queue.Done(*merged);
    }
    return absl::OkStatus();
  });
  queue.GiveBack(std::move(own));
  EXPECT_OK(queue.Drain());
  queue.Close();
  EXPECT_OK(sender.get());
  EXPECT_THAT(sent, testing::ElementsAre(0, 1));
}

}  // namespace
}  // namespace emberps
