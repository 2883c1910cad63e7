// Streams, as Calls uses them through its lanes.
#include <csignal>

#include "rpc/calls.h"
#include "tests/rpc/scripted_server.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

const RetryPolicy kPatient{.deadline = Milliseconds(60'000)};

TEST(LaneTest, AServerWithoutStreamsIsAskedForOneOnlyOnce) {
  const ScriptedServer server{{grpc::UNIMPLEMENTED}, {grpc::OK}, {grpc::UNIMPLEMENTED}};
  RpcClient client = PlainClient({server.address()});
  EXPECT_OK(CallOne(client, 0, kRead, {}, kPatient));
  EXPECT_EQ(server.calls(), 2);
  // This one is a single call, so its refusal is final.
  EXPECT_ERROR(CallOne(client, 0, kWrite, {}, kPatient), kUnimplemented, "scripted");
  EXPECT_EQ(server.calls(), 3);
}

TEST(LaneTest, EachRequestOnAStreamHasItsOwnDeadline) {
  TestCluster cluster;
  RpcClient client = PlainClient(cluster.servers());
  ASSERT_OK(CallOne(client, 0, kRead, {}, kPatient));
  cluster.Signal(0, SIGSTOP);
  // The signal takes a moment.
  EXPECT_TRUE(Eventually([&] {
    return FailsWith(CallOne(client, 0, kRead, {}, {.deadline = Milliseconds(200)}),
                     absl::StatusCode::kDeadlineExceeded, "no answer within 200 ms");
  }));
  cluster.Signal(0, SIGCONT);
  // The late answer to the last request must not pass for this one's.
  v1::ReadRequest absent;
  absent.add_blocks()->mutable_table()->set_name("absent");
  EXPECT_ERROR(CallOne(client, 0, kRead, absent, kPatient), kNotFound, "absent");
}

TEST(LaneTest, AStreamThatEndedWhileIdleCostsNoFailover) {
  // It ends each stream after one answer.
  const ScriptedServer first{{grpc::OK}};
  const ScriptedServer second{{grpc::OK}};
  RpcClient client = PlainClient({first.address() + "|" + second.address()});
  for (int i = 0; i < 3; ++i) EXPECT_OK(CallOne(client, 0, kRead, {}, kPatient));
  EXPECT_EQ(first.calls(), 3);
  EXPECT_EQ(second.calls(), 0);
}

}  // namespace
}  // namespace emberps
