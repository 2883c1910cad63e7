#include <csignal>
#include <future>

#include "tests/server/etcd/etcd_testing.h"

namespace emberps::server {
namespace {

using EtcdClientTest = EtcdTest;
using Values = std::map<std::string, std::string>;

TEST_F(EtcdClientTest, SwapsOnlyFromTheExpectedValue) {
  StartEtcd();
  EtcdClient client(Options());
  const std::string binary("\0\xFF", 2);
  EXPECT_EQ(Must(Get(client, "k")), std::nullopt);
  EXPECT_EQ(Must(Swap(client, "k", "a", "b")), std::nullopt);
  EXPECT_EQ(Must(Swap(client, "k", "", "b")), std::nullopt);
  EXPECT_EQ(Must(Swap(client, "k", std::nullopt, "")), "");
  EXPECT_EQ(Must(Swap(client, "k", std::nullopt, "b")), "");
  EXPECT_EQ(Must(Swap(client, "k", "", binary)), binary);
  EXPECT_EQ(Must(Swap(client, "k", "", "c")), binary);
  EXPECT_EQ(Must(Get(client, "k")), binary);
}

TEST_F(EtcdClientTest, RivalsAtDifferentMembersAgreeOnOneWinner) {
  StartEtcd({.members = 3});
  const auto compete = [&](size_t member) {
    EtcdClient client({.endpoints = {etcd_->endpoint(member)}});
    Values winners;
    for (char key = 'a'; key <= 'z'; ++key) {
      winners[{key}] = Must(Swap(client, {key}, std::nullopt, std::to_string(member))).value_or("");
    }
    return winners;
  };
  auto first = std::async(std::launch::async, compete, 0);
  auto second = std::async(std::launch::async, compete, 1);
  const Values winners = compete(2);
  EXPECT_EQ(first.get(), winners);
  EXPECT_EQ(second.get(), winners);
}

TEST_F(EtcdClientTest, ListsThousandsOfKeysAndNoneOutsideThePrefix) {
  StartEtcd({.flags = {"--unsafe-no-fsync"}});
  EtcdClient client(Options());
  Values inside = {{"p/", "bare"}, {"p/\xFF\xFFx", "high"}};
  for (int i = 0; i < 2000; ++i) inside[absl::StrCat("p/", i)] = absl::StrCat(i, std::string(100, 'v'));
  for (const auto& [key, value] : inside) ASSERT_OK(Swap(client, key, std::nullopt, value));
  for (const char* key : {"p", "p.", "p0"}) ASSERT_OK(Swap(client, key, std::nullopt, "outside"));
  const auto list = [&](const std::string& prefix) { return Must(Retried([&] { return client.List(prefix, {}); })); };
  EXPECT_EQ(list("p/"), inside);
  EXPECT_EQ(list("p/\xFF"), (Values{{"p/\xFF\xFFx", "high"}}));
  EXPECT_EQ(list("q"), Values{});
  EXPECT_EQ(list("").size(), inside.size() + 3);
}

TEST_F(EtcdClientTest, OneCallPassesDeadAndFrozenEndpoints) {
  StartEtcd();
  const ReservedPort dead = Must(ReservedPort::Take());
  const auto frozen = Must(EtcdProcess::Start({.folder = folder_.path() / "frozen"}));
  frozen->Signal(0, SIGSTOP);
  EtcdClient client({.endpoints = {dead.address(), frozen->endpoint(0), etcd_->endpoint(0)}});
  EXPECT_EQ(Must(client.Swap("k", std::nullopt, "a", {})), "a");
}

TEST_F(EtcdClientTest, OutlivesALeaderThatIsKilledOrFrozen) {
  StartEtcd({.members = 3});
  std::optional<std::string> value;
  for (const bool kill : {true, false}) {
    ASSERT_OK(etcd_->WaitUntilHealthy());
    const size_t leader = Must(etcd_->Leader());
    EtcdOptions options = Options();
    std::swap(options.endpoints[0], options.endpoints[leader]);
    EtcdClient client(options);
    ASSERT_EQ(Must(Get(client, "k")), value);
    kill ? etcd_->Kill(leader) : etcd_->Signal(leader, SIGSTOP);
    const std::string next = kill ? "killed" : "frozen";
    EXPECT_EQ(Must(Swap(client, "k", value, next)), next);
    value = next;
    EXPECT_NE(Must(etcd_->Leader()), leader);
    ASSERT_OK(etcd_->Restart(leader));
  }
}

TEST_F(EtcdClientTest, NamesEachCauseWithoutAQuorumAndGoesOnAfterwards) {
  StartEtcd({.members = 3});
  EtcdClient client(Options());
  ASSERT_OK(Swap(client, "k", std::nullopt, "a"));
  etcd_->Kill(0);
  etcd_->Signal(1, SIGSTOP);
  absl::Status status;
  ASSERT_TRUE(Eventually([&] {
    status = client.Get("k", {}).status();
    return FailsWith(status, absl::StatusCode::kUnavailable, etcd_->endpoint(2) + ": \"etcdserver: no leader");
  })) << status;
  EXPECT_ERROR(status, kUnavailable, etcd_->endpoint(0) + ": Connection refused");
  EXPECT_ERROR(status, kUnavailable, etcd_->endpoint(1) + ": it does not answer");
  etcd_->Signal(1, SIGCONT);
  EXPECT_EQ(Must(Get(client, "k")), "a");
}

TEST_F(EtcdClientTest, FindsEtcdAgainAfterARestartAndAWipe) {
  StartEtcd();
  EtcdClient client(Options());
  ASSERT_OK(Swap(client, "k", std::nullopt, "a"));
  ASSERT_OK(etcd_->Restart(0));
  EXPECT_EQ(Must(Get(client, "k")), "a");
  ASSERT_OK(etcd_->WipeAndRestart());
  EXPECT_EQ(Must(Swap(client, "k", "a", "b")), std::nullopt);
}

TEST_F(EtcdClientTest, AStopEndsACallThatWaits) {
  StartEtcd();
  EtcdClient client(Options());
  etcd_->Signal(0, SIGSTOP);
  std::stop_source stop;
  auto call = std::async(std::launch::async, [&] { return client.Get("k", stop.get_token()); });
  ASSERT_EQ(call.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  stop.request_stop();
  EXPECT_ERROR(call.get(), kUnavailable, "is stopped");
}

TEST_F(EtcdClientTest, NamesTheAlarmOfAFullEtcd) {
  StartEtcd({.flags = {"--quota-backend-bytes=100000"}});
  EtcdClient client(Options());
  ASSERT_OK(Swap(client, "k", std::nullopt, "a"));
  EXPECT_ERROR(client.Swap("k", "a", std::string(200'000, 'v'), {}), kUnavailable, "NOSPACE");
  EXPECT_EQ(Must(Get(client, "k")), "a");
}

TEST_F(EtcdClientTest, TheProcessExplainsWhyItCannotStart) {
  EXPECT_ERROR(EtcdProcess::Start({.folder = folder_.path(), .program = "no-such-etcd"}), kNotFound, "etcd-server");
  EXPECT_ERROR(EtcdProcess::Start({.folder = folder_.path(), .flags = {"--no-such-flag"}}), kUnavailable, "etcd-0.log");
}

TEST_F(EtcdClientTest, ALoneProcessKeepsItsDataOnNewPorts) {
  for (const char* value : {"first", "second"}) {
    StartEtcd();
    EtcdClient client(Options());
    EXPECT_EQ(Must(Swap(client, "k", std::nullopt, value)), "first");
    etcd_->Kill(0);
  }
}

}  // namespace
}  // namespace emberps::server
