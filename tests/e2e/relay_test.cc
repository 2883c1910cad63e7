#include "tools/support/relay.h"

#include <future>
#include <numeric>

#include "emberps/worker.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

class RelayTest : public testing::Test {
 protected:
  TestCluster cluster_;
  std::unique_ptr<Relay> relay_ = Relay::Start(cluster_.servers()[0]).value();
  Worker worker_ = Worker::Connect({.servers = {relay_->address()}}).value();
  SparseTable table_ = worker_.OpenSparse({.name = "t", .dim = 1, .optimizer = SGD{.lr = 1}}).value();
  const std::vector<uint64_t> ids_ = {7};
  std::vector<float> row_ = {0};
};

TEST_F(RelayTest, CarriesAndCountsLargeMessages) {
  std::vector<uint64_t> ids(200'000);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<float> rows(ids.begin(), ids.end());
  std::vector<float> read(ids.size());
  ASSERT_OK(table_.Assign(ids, rows));
  ASSERT_OK(table_.Lookup(ids, read));
  EXPECT_TRUE(read == rows);
  EXPECT_NEAR(relay_->request_bytes(), ids.size() * (8 + 4 + 8), 20'000);
  EXPECT_NEAR(relay_->reply_bytes(), ids.size() * 4, 20'000);
}

TEST_F(RelayTest, DelaysBothDirections) {
  relay_->SetDelay(std::chrono::milliseconds(30));
  const auto start = std::chrono::steady_clock::now();
  EXPECT_OK(table_.Lookup(ids_, row_));
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(60));
  relay_->SetDelay({});
}

TEST_F(RelayTest, HoldsRepliesWhileRequestsArrive) {
  relay_->HoldReplies(true);
  auto assigned = std::async(std::launch::async, [&] { return table_.Assign(ids_, std::vector<float>{3}); });
  Worker reader = Worker::Connect({.servers = cluster_.servers(), .read_only = true}).value();
  EXPECT_TRUE(Eventually([&] { return reader.OpenSparse("t").value().Size().value() == 1; }));
  EXPECT_EQ(assigned.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  relay_->HoldReplies(false);
  EXPECT_OK(assigned.get());
}

TEST_F(RelayTest, APushWhoseRepliesAreLostIsAppliedOnce) {
  ASSERT_OK(table_.Assign(ids_, row_));
  Trainer trainer = std::move(worker_.Trainers(1).front());
  relay_->LoseReplies(3);
  ASSERT_OK(trainer.Push(table_, ids_, std::vector<float>{1}));
  ASSERT_OK(trainer.Step());
  ASSERT_OK(worker_.Flush());
  EXPECT_EQ(relay_->replies_lost(), 3);
  ASSERT_OK(table_.Lookup(ids_, row_));
  EXPECT_EQ(row_[0], -1);
}

TEST(RelayStartTest, RefusesAServerThatIsNotOnLoopback) {
  EXPECT_ERROR(Relay::Start("no-address:7164"), kInvalidArgument, "127.x.y.z");
}

}  // namespace
}  // namespace emberps
