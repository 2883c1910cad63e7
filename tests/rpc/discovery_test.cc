#include "rpc/discovery.h"

#include "rpc/calls.h"
#include "tests/rpc/scripted_member.h"
#include "tests/rpc/scripted_server.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

const RetryPolicy kNoHurry{.deadline = std::chrono::hours(1)};
const RetryPolicy kHasty{.deadline = Milliseconds(1500)};

absl::StatusOr<Directory> Find(const std::vector<std::string>& listed, const DiscoveryOptions& options = {kNoHurry}) {
  return Discover(listed, Must(Connector::From(Environment({}))), options);
}

TEST(DiscoveryTest, OneLiveEntryLeadsToEveryShard) {
  ScriptedMember first({0, 2});
  ScriptedMember second({1, 2});
  ScriptedMember standby({1, 2});
  ScriptedMember frozen({0, 2});
  FormCluster({&first, &second, &standby, &frozen});
  frozen.Freeze();
  const ScriptedServer starting{{grpc::UNAVAILABLE}};
  RpcClient client(Must(Find({frozen.address(), starting.address() + "|" + standby.address()})));
  EXPECT_TRUE(client.routed());
  ASSERT_EQ(client.size(), 2);
  EXPECT_EQ(client.link(0).address(), first.address());
  EXPECT_EQ(client.link(1).address(), second.address());
}

TEST(DiscoveryTest, APlainAnswerAnOldServerAndAFinalErrorMeanAFixedList) {
  for (const grpc::StatusCode code : {grpc::OK, grpc::UNIMPLEMENTED, grpc::UNAUTHENTICATED}) {
    const ScriptedServer silent{{}, {}};
    const ScriptedServer server{{grpc::UNAVAILABLE}, {code}};
    RpcClient client(Must(Find({silent.address(), server.address()})));
    EXPECT_FALSE(client.routed());
    ASSERT_EQ(client.size(), 2);
    EXPECT_EQ(client.link(1).address(), server.address());
  }
}

TEST(DiscoveryTest, AnEntryThatRefusesDoesNotHideTheCluster) {
  ScriptedMember member({0, 1});
  FormCluster({&member});
  const ScriptedServer refusing{{grpc::UNAUTHENTICATED}};
  // Either may answer first.
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(Must(Find({refusing.address(), member.address()})).map.has_value());
}

TEST(DiscoveryTest, FailsIfNobodyAnswersAndMayBeInterrupted) {
  const ScriptedServer down{{grpc::UNAVAILABLE}};
  EXPECT_ERROR(Find({down.address()}, {kHasty}), kDeadlineExceeded,
               "server " + down.address() + ": unavailable for 1500 ms: scripted");
  std::string told;
  const DiscoveryOptions options{
      .policy = kNoHurry,
      .check = [&] { return told.empty() ? absl::OkStatus() : absl::CancelledError("interrupted"); },
      .on_long_wait = [&](const std::string& awaited, absl::string_view) { told = awaited; }};
  EXPECT_ERROR(Find({down.address()}, options), kCancelled, "interrupted");
  EXPECT_EQ(told, "server " + down.address());
}

TEST(DiscoveryTest, AsksTheNamedMembersForAMissingShard) {
  ScriptedMember stale({0, 2});
  ScriptedMember fresh({0, 2});
  ScriptedMember late({1, 2});
  stale.List({&stale, &fresh});
  fresh.List({&stale, &fresh, &late});
  EXPECT_EQ(RpcClient(Must(Find({stale.address()}))).link(1).address(), late.address());
}

TEST(DiscoveryTest, AShardWithoutMembersFailsOnlyThoseWhoNeedIt) {
  ScriptedMember member({1, 2});
  FormCluster({&member});
  EXPECT_ERROR(Find({member.address()}, {kHasty}), kDeadlineExceeded, "shard 0/2: unavailable for 1500 ms: no server");
  EXPECT_ERROR(Find({member.address()}, {kNoHurry, Shard{1, 3}}), kFailedPrecondition, "there is no shard 1/3");

  RpcClient client(Must(Find({member.address()}, {kNoHurry, Shard{1, 2}})));
  ASSERT_EQ(client.size(), 1);
  EXPECT_EQ(client.link(0).address(), member.address());
}

TEST(DiscoveryTest, AWorkerAndAToolNeedOnlyAStandbysAddress) {
  const TempDir folder;
  const TestCluster primary(1, {"--config", folder.Write("config", R"(tables { name: "t" dim: 1 sgd {} })")});
  ScriptedMember standby;
  standby.ListPrimary(primary.servers()[0]);
  for (const std::vector<std::string>& command :
       {std::vector<std::string>{"get", "t", "1"}, {"shrink", "t", "--max_idle=1h"}, {"drop", "t"}}) {
    const ProgramResult result = RunProgram("ps_ctl", command, {{"EMBERPS_SERVERS", standby.address()}});
    EXPECT_EQ(result.exit_code, 0) << result;
  }
  EXPECT_TRUE(standby.writes().empty());
}

TEST(DiscoveryTest, RefusesAListOfTwoClusters) {
  const ScriptedMember ours({0, 2}, "ours");
  const ScriptedMember theirs({0, 2}, "theirs");
  EXPECT_ERROR(Find({ours.address(), theirs.address()}), kInvalidArgument, "list the servers of one cluster");
}

TEST(DiscoveryTest, RefusesAPlainServerThatAnswersAfterAMember) {
  const ScriptedMember member({0, 2});
  const ScriptedServer::Answer down{grpc::UNAVAILABLE};
  const ScriptedServer plain{down, down, down, down, down, down, down, down, down, down, {grpc::UNIMPLEMENTED}};
  EXPECT_ERROR(Find({member.address(), plain.address()}), kInvalidArgument, plain.address() + ": it is of no cluster");
}

}  // namespace
}  // namespace emberps
