// Calls through failovers.
#include <csignal>
#include <future>

#include "common/refusal.h"
#include "rpc/calls.h"
#include "rpc/discovery.h"
#include "tests/rpc/scripted_member.h"
#include "tests/rpc/scripted_server.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

// Longer than a test may take, so that no test passes by a timeout.
const RetryPolicy kEndless{.deadline = std::chrono::hours(1)};

Directory Locate(const std::vector<std::string>& listed, std::optional<Shard> only = std::nullopt) {
  return Must(Discover(listed, Must(Connector::From(Environment({}))), {kEndless, only}));
}

class RouterTest : public testing::Test {
 protected:
  RouterTest() {
    FormCluster({&primary_, &standby_});
    primary_.BecomePrimary(1);
    client_.emplace(Locate({primary_.address()}, kShard));
    RequireOk(Write());
  }

  absl::Status Write(const RetryPolicy& policy = kEndless) { return CallOne(*client_, 0, kWrite, {}, policy).status(); }

  static constexpr Shard kShard{1, 2};
  ScriptedMember primary_{kShard};
  ScriptedMember standby_{kShard};
  std::optional<RpcClient> client_;
};

TEST_F(RouterTest, FollowsARefusal) {
  primary_.BecomePrimary(0);
  standby_.BecomePrimary(2);
  EXPECT_OK(CallOne(*client_, 0, kStatus, {}, kEndless));
  EXPECT_EQ(client_->link(0).address(), standby_.address());
}

TEST_F(RouterTest, WaitsForTheSuccessorOfADeadPrimary) {
  primary_.Kill();
  auto write = std::async(std::launch::async, [&] { return Write(); });
  EXPECT_TRUE(Eventually([&] { return standby_.locates() > 2; }));
  EXPECT_TRUE(standby_.writes().empty());
  standby_.BecomePrimary(2);
  EXPECT_OK(write.get());
}

TEST_F(RouterTest, TakesARequestFromASilentPrimaryUnderTheSameNumber) {
  primary_.Freeze();
  auto write = std::async(std::launch::async, [&] { return Write(); });
  EXPECT_TRUE(Eventually([&] { return primary_.writes().size() == 2; }));
  standby_.BecomePrimary(2);
  EXPECT_OK(write.get());
  ASSERT_EQ(standby_.writes().size(), 1);
  EXPECT_EQ(standby_.writes().back().SerializeAsString(), primary_.writes().back().SerializeAsString());
}

TEST_F(RouterTest, OutlivesAllOfItsFirstServers) {
  ScriptedMember newcomer(kShard);
  FormCluster({&standby_, &newcomer});
  primary_.Kill();
  standby_.BecomePrimary(2);
  ASSERT_OK(Write());
  standby_.Kill();
  newcomer.BecomePrimary(3);
  EXPECT_OK(Write());
  EXPECT_EQ(newcomer.writes().size(), 1);
}

TEST_F(RouterTest, NamesTheShardAndTheCauseWhenNobodyLeads) {
  primary_.BecomePrimary(0);
  EXPECT_ERROR(TryOne(*client_, 0, kWrite, {}, kEndless.deadline), kUnavailable, "it is a standby");
  EXPECT_ERROR(Write({.deadline = Milliseconds(500), .retries = 100}), kDeadlineExceeded,
               "shard 1/2: unavailable for 500 ms: it is a standby");
  primary_.Kill();
  standby_.Kill();
  EXPECT_ERROR(Write({.deadline = Milliseconds(500)}), kDeadlineExceeded, "shard 1/2: ");
}

TEST_F(RouterTest, LostHistoryCountsOnlyFromTheShardsPrimary) {
  primary_.LoseHistory({0, 2});
  standby_.BecomePrimary(2);
  EXPECT_OK(TryOne(*client_, 0, kWrite, {}, kEndless.deadline));
  standby_.LoseHistory(kShard);
  EXPECT_EQ(ReasonOf(Write()), v1::Refusal::HISTORY_LOST);
  EXPECT_EQ(ReasonOf(TryOne(*client_, 0, kWrite, {}, kEndless.deadline).status()), v1::Refusal::HISTORY_LOST);
}

TEST_F(RouterTest, ARefusalIsFinalOnAFixedLink) {
  RpcClient fixed = PlainClient({standby_.address()});
  EXPECT_OK(CallOne(fixed, 0, kStatus, {}, kEndless));
  EXPECT_EQ(ReasonOf(CallOne(fixed, 0, kWrite, {}, kEndless).status()), v1::Refusal::NOT_PRIMARY);
}

TEST(FrozenPrimaryTest, RequestsThatFillItsSocketMoveToo) {
  TestCluster frozen;
  ScriptedMember standby;
  FormCluster({&standby});
  standby.ListPrimary(frozen.servers()[0]);
  RpcClient client(Locate({standby.address()}));
  ASSERT_OK(CallOne(client, 0, kRead, {}, kEndless));
  frozen.Signal(0, SIGSTOP);
  // The signal takes a moment.
  EXPECT_TRUE(Eventually([&] { return !TryOne(client, 0, kStatus, {}, Milliseconds(200)).ok(); }));
  v1::ReadRequest large;
  large.add_blocks()->mutable_table()->set_name(std::string(16 << 20, 'x'));
  Calls calls(client, kEndless);
  for (int i = 0; i < 3; ++i) calls.Start(0, kRead, large);
  standby.BecomePrimary(2);
  EXPECT_OK(calls.Finish());
  EXPECT_EQ(client.link(0).address(), standby.address());
  frozen.Signal(0, SIGCONT);
}

}  // namespace
}  // namespace emberps
