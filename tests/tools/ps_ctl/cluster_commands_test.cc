// ps_ctl's status, wait, handover and promote, on clusters under a real etcd.
#include <gmock/gmock.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "emberps/worker.h"
#include "tests/support/replicated_cluster.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tools/support/reserved_port.h"

namespace emberps {
namespace {

using ::google::protobuf::Value;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

ProgramResult Ctl(const std::string& servers, const std::vector<std::string>& arguments) {
  return RunProgram("ps_ctl", arguments, {{"EMBERPS_SERVERS", servers}});
}

// The output of a command that must succeed.
std::string Output(const std::string& servers, const std::vector<std::string>& arguments) {
  const ProgramResult result = Ctl(servers, arguments);
  EXPECT_EQ(result.exit_code, 0) << result;
  return result.out;
}

// The one line with which a command must fail.
std::string Failure(const std::string& servers, const std::vector<std::string>& arguments) {
  const ProgramResult result = Ctl(servers, arguments);
  EXPECT_EQ(result.exit_code, 1) << result;
  EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result;
  return result.err;
}

// The fields `keys` of each object in the array `name`, with spaces between them.
std::vector<std::string> Fields(const std::string& json, const std::string& name,
                                const std::vector<std::string>& keys) {
  google::protobuf::Struct parsed;
  EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(json, &parsed).ok()) << json;
  std::vector<std::string> lines;
  for (Value object : (*parsed.mutable_fields())[name].list_value().values()) {
    std::string& line = lines.emplace_back();
    for (const std::string& key : keys) {
      const Value& value = (*object.mutable_struct_value()->mutable_fields())[key];
      absl::StrAppend(&line, line.empty() ? "" : " ",
                      value.has_string_value()   ? value.string_value()
                      : value.has_number_value() ? absl::StrCat(value.number_value())
                      : value.has_bool_value()   ? (value.bool_value() ? "true" : "false")
                      : value.has_null_value()   ? "null"
                                                 : "missing");
    }
  }
  return lines;
}

void AssignRows(const std::string& servers) {
  Worker worker = Must(Worker::Connect({.servers = {servers}}));
  ASSERT_OK(Must(worker.OpenSparse({.name = "users", .dim = 1}))
                .Assign(std::vector<int64_t>{1, 2, 3, 4}, std::vector<float>{5, 6, 7, 8}));
}

TEST(ClusterCommandsTest, StatusShowsEveryMemberFromOneLiveEntry) {
  ReplicatedCluster cluster({.shards = 2});
  const int spare = cluster.Add(0, {"--shard", "0/3"});
  AssignRows(cluster.address(0));
  const ReservedPort dead = Must(ReservedPort::Take());
  // Another name of a member does not make it appear twice.
  const std::string entries =
      dead.address() + "," + absl::StrReplaceAll(cluster.address(spare), {{"127.0.0.1", "localhost"}});

  EXPECT_EQ(Output(entries, {"wait", "--copies", "2"}), "every shard has a primary and 2 members in sync\n");
  const std::string json = Output(entries, {"status", "--json"});
  EXPECT_THAT(Fields(json, "servers", {"address", "shard", "role", "in_sync", "term"}),
              ElementsAre(cluster.address(0) + " 0 training true 1", cluster.address(1) + " 0 standby true 1",
                          cluster.address(2) + " 1 training true 1", cluster.address(3) + " 1 standby true 1",
                          cluster.address(spare) + " 0 spare false 0"));
  EXPECT_THAT(Fields(json, "servers", {"lost_data", "error", "etcd_error"}), testing::Each(""));
  EXPECT_THAT(Fields(json, "servers", {"sequence", "lag_records"}), testing::Each(Not(HasSubstr("missing"))));
  EXPECT_THAT(Fields(json, "tables", {"name", "rows"}), ElementsAre("users 4"));
  EXPECT_THAT(Fields(json, "shards", {"primary", "copies"}),
              ElementsAre(cluster.address(0) + " 2", cluster.address(2) + " 2"));
  EXPECT_THAT(Output(entries, {"status"}), AllOf(HasSubstr("TERM"), HasSubstr("standby"), HasSubstr("spare"),
                                                 HasSubstr("4 rows x 1"), Not(HasSubstr("single copy"))));

  TestCluster lone(1);
  EXPECT_THAT(Failure(cluster.address(0) + "," + lone.server_list(), {"promote", "0", "a:1", "--accept_data_loss"}),
              testing::AnyOf(HasSubstr("is not of cluster \"test\""), HasSubstr("without --etcd")));
}

TEST(ClusterCommandsTest, AFrozenStandbyFailsStatusOnlyWhileItIsRecordedAsInSync) {
  ReplicatedCluster cluster({});
  const std::string servers = cluster.server_list();
  // Without etcd the primary cannot remove it.
  cluster.etcd().Kill(0);
  EXPECT_TRUE(Eventually([&] { return absl::StrContains(Ctl(servers, {"status"}).out, "no failover without etcd"); }));
  // The standby may have been the first to notice.
  EXPECT_TRUE(Eventually([&] { return !Must(cluster.Status(0)).member().etcd_error().empty(); }));
  EXPECT_THAT(Failure(servers, {"handover", "0"}), HasSubstr("a handover needs etcd"));
  cluster.Signal(1, SIGSTOP);
  const ProgramResult stuck = Ctl(servers, {"status", "--json"});
  EXPECT_EQ(stuck.exit_code, 1);
  EXPECT_THAT(stuck.err, HasSubstr(cluster.address(1) + " does not answer"));
  EXPECT_THAT(Fields(stuck.out, "servers", {"up", "in_sync", "term"}), ElementsAre("true true 1", "false true 1"));

  ASSERT_OK(cluster.etcd().Restart(0));
  EXPECT_EQ(Output(servers, {"wait"}), "every shard has a primary\n");
  EXPECT_THAT(Output(servers, {"status"}),
              AllOf(HasSubstr("out of sync, and does not answer"), HasSubstr("shard 0/1 has a single copy")));
  EXPECT_THAT(Failure(servers, {"wait", "--copies", "2", "--timeout", "0"}),
              HasSubstr("shard 0/1 has 1 of 2 members in sync (" + cluster.address(1) + " does not answer"));
  EXPECT_THAT(Failure(servers, {"handover", "0"}), HasSubstr("no standby that is in sync"));
  cluster.Signal(1, SIGCONT);
  EXPECT_THAT(Fields(Output(servers, {"wait", "--copies", "2", "--json"}), "shards", {"copies"}), ElementsAre("2"));
}

TEST(ClusterCommandsTest, HandoverSwapsTheRolesAndKeepsTheRows) {
  const ReplicatedCluster cluster({.shards = 2});
  const std::string entry = cluster.address(0);
  AssignRows(entry);
  EXPECT_THAT(Output(entry, {"handover", "1"}), StartsWith(cluster.address(3) + " is the primary of shard 1/2"));
  EXPECT_EQ(Must(cluster.Status(3)).member().role(), v1::MemberStatus::PRIMARY);
  EXPECT_THAT(Fields(Output(entry, {"status", "--json"}), "servers", {"address"}),
              ElementsAre(cluster.address(0), cluster.address(1), cluster.address(3), cluster.address(2)));
  Output(entry, {"wait", "--copies", "2"});
  EXPECT_THAT(Output(entry, {"handover", "1/2", "--json"}),
              HasSubstr(absl::StrCat(R"("primary": ")", cluster.address(2), R"(", "term": 3, "previous": ")",
                                     cluster.address(3))));
  EXPECT_EQ(Output(entry, {"get", "users", "1", "2", "3", "4"}), "1\t5\n2\t6\n3\t7\n4\t8\n");

  EXPECT_THAT(Failure(entry, {"handover", "2"}), HasSubstr("has no shard 2"));
  EXPECT_THAT(Failure(entry, {"handover", "0/3"}), HasSubstr("has no shard 0/3"));
  EXPECT_THAT(Failure(entry, {"promote", "0", cluster.address(3), "--accept_data_loss"}),
              HasSubstr("is not a member of shard 0/2"));
  EXPECT_THAT(Failure(entry, {"promote", "0", cluster.address(1), "--accept_data_loss"}), HasSubstr("it is in sync"));
}

TEST(ClusterCommandsTest, PromoteRevivesAShardThatHasLostItsLastMemberInSync) {
  ReplicatedCluster cluster({});
  const std::string survivor = cluster.address(1);
  AssignRows(survivor);
  ASSERT_OK(cluster.Stop(1));
  cluster.Destroy(0);
  ASSERT_OK(cluster.Restart(1));
  cluster.AwaitError(1, "ps_ctl promote");

  const ProgramResult status = Ctl(survivor, {"status"});
  EXPECT_EQ(status.exit_code, 1);
  EXPECT_THAT(status.out, HasSubstr("shard 0/1 has no primary"));
  EXPECT_THAT(status.err, HasSubstr("ps_ctl promote"));
  EXPECT_THAT(Failure(survivor, {"wait", "--timeout", "0"}), HasSubstr("shard 0/1 has no primary"));
  EXPECT_THAT(Failure(survivor, {"promote", "0", survivor}), HasSubstr("needs --accept_data_loss"));
  EXPECT_THAT(Failure(survivor, {"promote", "0", cluster.address(0), "--accept_data_loss"}),
              HasSubstr("does not answer"));

  EXPECT_THAT(Output(survivor, {"promote", "0", survivor, "--accept_data_loss"}),
              StartsWith(survivor + " is the primary of shard 0/1"));
  EXPECT_THAT(Output(survivor, {"status"}), HasSubstr("4 rows x 1"));
}

TEST(ClusterCommandsTest, PromoteGoesOnAfterEtcdHasLostItsData) {
  ReplicatedCluster cluster({.shards = 2, .members = 1});
  AssignRows(cluster.server_list());
  for (int i = 0; i < 2; ++i) ASSERT_OK(cluster.Stop(i));
  ASSERT_OK(cluster.etcd().WipeAndRestart());
  for (int i = 0; i < 2; ++i) {
    // The first time, the other shard has no member.
    ASSERT_OK(cluster.Restart(i));
    EXPECT_THAT(
        Output(cluster.server_list(), {"promote", absl::StrCat(i), cluster.address(i), "--accept_data_loss", "--json"}),
        HasSubstr(R"("term": 2)"));
  }
  EXPECT_THAT(Output(cluster.server_list(), {"status"}), HasSubstr("4 rows x 1"));
}

TEST(ClusterCommandsTest, WaitOutlastsServersThatHaveNotStarted) {
  ReplicatedCluster cluster({.shards = 2, .members = 0});
  const int first = cluster.Add(0);
  EXPECT_THAT(Failure(cluster.address(first), {"wait", "--timeout", "0"}), HasSubstr("shard 1/2 has no member"));
  ASSERT_OK(cluster.Stop(first));
  EXPECT_THAT(Failure(cluster.address(first), {"wait", "--timeout", "0"}), HasSubstr("does not answer"));

  RunningProgram wait("ps_ctl", {"wait", "--servers", cluster.address(first)});
  cluster.Add(1);
  ASSERT_OK(cluster.Restart(first));
  EXPECT_EQ(wait.Wait().out, "every shard has a primary\n");
}

TEST(ClusterCommandsTest, WatchFollowsTheMembersAfterItsOnlyEntryHasDied) {
  ReplicatedCluster cluster({});
  const RunningProgram watch("ps_ctl", {"status", "--watch", "--servers", cluster.address(0)});
  const auto shows = [&](int member, const std::string& role) {
    return Eventually([&] { return absl::StrContains(watch.out(), cluster.address(member) + "  0/1    " + role); });
  };
  ASSERT_TRUE(shows(1, "standby")) << watch.out();
  cluster.Kill(0);
  ASSERT_TRUE(shows(1, "training")) << watch.out();
  EXPECT_TRUE(shows(cluster.Add(0), "standby")) << watch.out();
}

TEST(ClusterCommandsTest, AFixedListCanOnlyBeWaitedFor) {
  TestCluster cluster(2);
  const std::string servers = cluster.server_list();
  EXPECT_EQ(Output(servers, {"wait"}), "every server answers\n");
  EXPECT_THAT(Failure(servers, {"wait", "--copies", "2"}), HasSubstr("without --etcd"));
  EXPECT_THAT(Failure(servers, {"handover", "0"}), HasSubstr("without --etcd"));
  EXPECT_THAT(Failure(servers, {"promote", "0", cluster.servers()[0], "--accept_data_loss"}),
              HasSubstr("without --etcd"));
  cluster.Kill(1);
  EXPECT_THAT(Failure(servers, {"wait", "--timeout", "1"}),
              HasSubstr("not ready after 1 s: server " + cluster.servers()[1] + " does not answer"));
}

TEST(ClusterCommandsTest, BadArgumentsAreRefusedBeforeAnyCall) {
  EXPECT_THAT(Failure("", {"wait", "--copies", "0"}), HasSubstr("--copies must be at least 1"));
  EXPECT_THAT(Failure("", {"wait", "--timeout", "-1"}), HasSubstr("--timeout must be at least 0"));
  EXPECT_THAT(Failure("", {"handover"}), HasSubstr("usage: ps_ctl handover SHARD"));
  EXPECT_THAT(Failure("", {"promote", "0"}), HasSubstr("usage: ps_ctl promote SHARD ADDRESS"));
  for (const char* shard : {"first", "-1", "0/", "0/1/2"}) {
    EXPECT_THAT(Failure("", {"handover", shard}), HasSubstr("SHARD must be an index or I/N"));
  }
}

}  // namespace
}  // namespace emberps
