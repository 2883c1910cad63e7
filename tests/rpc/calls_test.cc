#include "rpc/calls.h"

#include <thread>

#include "emberps_v1/follow.pb.h"
#include "tests/rpc/scripted_server.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

constexpr Milliseconds kMinute(60'000);

TEST(CallsTest, RetriesThroughAnOutageAndSilenceWithoutPrinting) {
  const ScriptedServer server{{grpc::UNAVAILABLE}, {}, {grpc::UNAVAILABLE}, {grpc::OK}};
  RpcClient client = PlainClient({server.address()});
  testing::internal::CaptureStderr();
  EXPECT_OK(CallOne(client, 0, kFollow, {}, {.deadline = kMinute, .try_timeout = 2 * RetrySchedule::kLongOutage}));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::Not(testing::HasSubstr("waiting")));
  EXPECT_GE(server.calls(), 4);
}

TEST(CallsTest, MovesToTheNextReplicaAndStaysThere) {
  const ScriptedServer down{{grpc::UNAVAILABLE}};
  const ScriptedServer up{{grpc::OK}};
  RpcClient client = PlainClient({down.address() + "|" + up.address()});
  for (int i = 0; i < 2; ++i) EXPECT_OK(CallOne(client, 0, kStatus, {}, {.deadline = kMinute}));
  EXPECT_EQ(down.calls(), 1);
  EXPECT_EQ(up.calls(), 2);
}

TEST(CallsTest, ARefusalLeavesTheClientUsable) {
  const ScriptedServer server{{grpc::DATA_LOSS}, {grpc::OK}};
  RpcClient client = PlainClient({server.address()});
  EXPECT_ERROR(CallOne(client, 0, kFollow, {}, {.deadline = kMinute, .retries = 3}), kDataLoss, "scripted");
  EXPECT_OK(CallOne(client, 0, kFollow, {}, {.deadline = kMinute}));
}

TEST(CallsTest, TryEachTriesOnceAndKeepsEachFailure) {
  const ScriptedServer down{{grpc::UNAVAILABLE}};
  const ScriptedServer up{{grpc::OK}};
  const ScriptedServer closed{{grpc::PERMISSION_DENIED}};
  RpcClient client = PlainClient({down.address(), up.address(), closed.address()});
  const auto results = TryEach(client, client.Servers(), kStatus, {}, kMinute);
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(results[0].status(), absl::UnavailableError("scripted"));
  EXPECT_OK(results[1]);
  EXPECT_EQ(results[2].status(), absl::PermissionDeniedError("scripted"));
  EXPECT_EQ(down.calls(), 1);
}

TEST(CallsTest, AStopEndsAWaitForAnAnswerOrForARetry) {
  for (const ScriptedServer::Answer& answer : {ScriptedServer::Answer{}, ScriptedServer::Answer{grpc::UNAVAILABLE}}) {
    const ScriptedServer server{answer};
    RpcClient client = PlainClient({server.address()});
    std::jthread caller([&](const std::stop_token& stop) {
      EXPECT_ERROR(CallOne(client, 0, kFollow, {}, {.deadline = kMinute}, stop), kCancelled, "stopped");
      EXPECT_ERROR(TryOne(client, 0, kFollow, {}, kMinute, stop), kCancelled, "stopped");
    });
    EXPECT_TRUE(Eventually([&] { return server.calls() > 0; }));
  }
}

}  // namespace
}  // namespace emberps
