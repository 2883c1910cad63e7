#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "common/limits.h"
#include "common/packed.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

v1::WriteRequest Numbered(uint64_t client, uint64_t number, uint64_t lowest_open) {
  v1::WriteRequest request;
  request.mutable_id()->set_client(client);
  request.mutable_id()->set_number(number);
  request.mutable_id()->set_lowest_open(lowest_open);
  return request;
}

v1::WriteRequest Connect(uint64_t client) {
  v1::WriteRequest request = Numbered(client, 1, 1);
  request.mutable_connect();
  return request;
}

class ExactlyOnce : public testing::Test {
 protected:
  static constexpr uint64_t kClient = 77;

  ExactlyOnce() {
    RequireOk(database_.Create(Spec("name: 't' dim: 1 sgd { lr: 1 } zeros {}")));
    RequireOk(database_.Write(Connect(kClient)));
  }

  // Adds the learning rate to the row whose id is the request's number.
  absl::Status Push(uint64_t number, uint64_t lowest_open) {
    v1::WriteRequest request = Numbered(kClient, number, lowest_open);
    v1::RowBlock& block = *request.mutable_rows()->add_blocks();
    block.mutable_table()->set_name("t");
    ResizePacked<uint64_t>(*block.mutable_ids(), 1)[0] = number;
    ResizePacked<float>(*block.mutable_values(), 1)[0] = -1;
    return database_.Write(request);
  }

  float Row(uint64_t id) { return database_.Read("t", {&id, 1}).value()[0]; }

  TestDatabase database_;
};

TEST_F(ExactlyOnce, HoldsForOvertakingAndRepeatedMessagesAcrossRestarts) {
  constexpr uint64_t kEnd = 300;
  std::mt19937 random(1);
  std::set<uint64_t> open;
  // Every message ever sent may arrive again, with the lowest open number of its time.
  std::vector<std::pair<uint64_t, uint64_t>> sent;
  for (uint64_t next = 2; next < kEnd || !open.empty();) {
    while (next < kEnd && open.size() < 6) open.insert(next++);
    const uint64_t number = *std::next(open.begin(), static_cast<int>(random() % open.size()));
    sent.emplace_back(number, *open.begin());
    ASSERT_OK(Push(number, *open.begin()));
    if (random() % 2 == 0) open.erase(number);
    if (random() % 50 == 0) database_.Reopen(/*clean=*/random() % 2 == 0);
    const auto [late, its_lowest_open] = sent[random() % sent.size()];
    ASSERT_OK(Push(late, its_lowest_open));
  }
  for (uint64_t id = 2; id < kEnd; ++id) ASSERT_EQ(Row(id), 1) << id;
}

TEST_F(ExactlyOnce, HoldsWhenRepeatsRaceAndNoneIsAnsweredEarly) {
  std::vector<std::jthread> senders;
  for (int sender = 0; sender < 4; ++sender) {
    senders.emplace_back([&] {
      for (uint64_t number = 2; number < 500; ++number) {
        ASSERT_OK(Push(number, 2));
        ASSERT_EQ(Row(number), 1);
      }
    });
  }
}

TEST_F(ExactlyOnce, ALateRepeatUndoesNoNewerLearningRate) {
  const auto set_rate = [&](uint64_t number, double lr) {
    v1::WriteRequest request = Numbered(kClient, number, 2);
    request.mutable_set_learning_rate()->mutable_table()->set_name("t");
    request.mutable_set_learning_rate()->set_lr(lr);
    return database_.Write(request);
  };
  ASSERT_OK(set_rate(2, 1));
  ASSERT_OK(set_rate(3, 0.5));
  database_.Reopen(/*clean=*/false);
  ASSERT_OK(set_rate(2, 1));
  EXPECT_EQ(database_.Info("t").lr(), 0.5);
}

TEST_F(ExactlyOnce, ARepeatedConnectForgetsNothing) {
  ASSERT_OK(Push(2, 1));
  ASSERT_OK(database_.Write(Connect(kClient)));
  ASSERT_OK(Push(2, 1));
  EXPECT_EQ(Row(2), 1);
}

TEST_F(ExactlyOnce, ARepeatIsAcknowledgedAfterItsTableHasGone) {
  ASSERT_OK(Push(2, 2));
  ASSERT_OK(database_.Drop("t"));
  EXPECT_OK(Push(2, 2));
  EXPECT_ERROR(Push(3, 2), kNotFound, "no table");
}

TEST_F(ExactlyOnce, AClientThatHasLeftIsRefused) {
  ASSERT_OK(Push(2, 2));
  v1::WriteRequest leave = Numbered(kClient, 3, 3);
  leave.mutable_disconnect();
  ASSERT_OK(database_.Write(leave));
  EXPECT_OK(database_.Write(leave));
  database_.Reopen(/*clean=*/false);
  EXPECT_ERROR(Push(2, 2), kFailedPrecondition, "does not know this client");
  EXPECT_EQ(Row(2), 1);
}

TEST_F(ExactlyOnce, OnlyAWindowOfNumbersIsTakenAndKept) {
  EXPECT_ERROR(Push(2 + kMaxRequestWindow, 2), kInvalidArgument, "lowest open");
  EXPECT_ERROR(Push(2, 3), kInvalidArgument, "lowest open");
  for (uint64_t number = 3; number < 100; ++number) ASSERT_OK(Push(number, number - 1));
  EXPECT_THAT(database_->ledger().Save().clients(0).applied(), testing::ElementsAre(98, 99));
}

TEST_F(ExactlyOnce, TheClientIdleLongestIsForgottenAndThenRefused) {
  constexpr uint64_t kOthers = 1000;
  ASSERT_OK(database_.Write(Connect(kOthers)));
  ASSERT_OK(Push(2, 2));
  for (uint64_t i = 1; i < kMaxClients; ++i) ASSERT_OK(database_.Write(Connect(kOthers + i)));
  database_.Reopen(/*clean=*/false);
  EXPECT_EQ(database_->ledger().Save().clients_size(), kMaxClients);
  EXPECT_OK(Push(2, 2));

  ASSERT_OK(database_.Write(Connect(kOthers + kMaxClients)));
  EXPECT_ERROR(Push(2, 2), kFailedPrecondition, "does not know this client");
  EXPECT_EQ(Row(2), 1);
}

}  // namespace
}  // namespace emberps::server
